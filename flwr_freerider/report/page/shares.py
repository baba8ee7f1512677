"""What each site contributed: a table whose bars are the chart of the shares."""

SHARES = """
{% set sites = digest.by_share() %}
{% if sites %}
<section id="shares">
<h2>What each site contributed</h2>
{% set scale = 1000 / digest.widest_share() %}
{% if view.contributions %}
<p>A share says how far a site's updates could lower the loss on the server's own examples, beside
the other sites', times the part of its turns that it worked. Its claimed count and the size of its
updates earn nothing. A site whose cases the server lacks is undervalued, so a small share is no
accusation.
{% if sites[0].contribution and sites[0].contribution.low is not none %}
The line across a bar is its 95% interval.{% endif %}</p>
{% else %}
<p>These are the sites' own claims, and what the guard kept. To learn what their data is worth, give
the server a few hundred labelled examples, with <code>loss=</code> or
<code>--contribution</code>.</p>
{% endif %}
{% set headings = ["Client", "Examples claimed", "Weight in the average", "Rounds kept"] %}
{% call(client) long_table(sites, headings + ["Share"] * (view.contributions|length > 0)) %}
{% set part, share = client.participation, client.contribution %}
<th>{{ who(client) }}</th>
<td>{% if part and part.examples is not none %}{{ "{:,.10g}".format(part.examples) }}
<span class="unit">examples</span>{% endif %}</td>
<td>{% if part %}{{ "{:.3g}%".format(100 * part.weight) }} <span class="unit">of the weight</span>
{% endif %}</td>
<td>{% if part %}{{ part.kept }} of {{ part.rounds }} <span class="unit">rounds kept</span>
{% endif %}</td>
{% if view.contributions %}
<td>{% if share %}
<svg class="share {{ client.tone }}" viewBox="0 0 1000 10" preserveAspectRatio="none"
aria-hidden="true"><rect width="{{ (scale * share.share)|round }}" height="10"/>
{% if share.low is not none %}
<path d="M{{ (scale * share.low)|round }} 2v6-3H{{ (scale * share.high)|round }}v3-6"/>
{% endif %}</svg>
<span class="unit">share</span> {{ share }}
{% if share.harmful %}
<small>Its updates raise the loss, as wrong labels or other cases would.</small>
{% endif %}
{% else %}not measured{% endif %}</td>
{% endif %}
{% endcall %}
</section>
{% endif %}
"""
