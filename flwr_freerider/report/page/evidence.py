"""The middle of the page: the picture, the checks, the drill, excuses, pardons and charts."""

EVIDENCE = """
{% if digest.rounds %}
<section id="evidence">
<h2>Evidence, round by round</h2>
<p>A flag is one round's finding, and a conviction weighs all of a client's rounds.
{% if picture.others %}These are the {{ picture.rows|length }} clients that most need a look.
{% endif %}
{% if picture.width > 1 %}Each column shows the worst of {{ picture.width }} rounds.{% endif +%}
Choose a client for its own record.</p>
<ul class="legend">
{% if "evidence" in digest.scores %}
<li>{% for shade in range(5) %}<i class="s{{ shade }}"></i>{% endfor %} evidence so far</li>
{% else %}
<li><i class="s0"></i> not convicted</li>
{% endif %}
<li><i class="s5"></i> convicted</li>
{% for sign in SIGNS[1:]|reverse %}<li><i class="s0 {{ sign }}"></i> {{ sign }}</li>{% endfor %}
<li><i class="unasked"></i> not asked</li>
</ul>
{{ grid(picture.rows, true) }}
{% if picture.folded %}
<details><summary>Show {{ picture.folded|length|counted("more client") }}</summary>
{{ grid(picture.folded, false) }}
</details>
{% if picture.others > picture.folded|length %}
<p class="aside">The CSV has these and the
{{ (picture.others - picture.folded|length)|counted("least suspect client") }}.</p>
{% endif %}
{% endif %}
</section>
{% endif %}

{% if view.checks %}
<section id="checks">
<h2>The checks</h2>
<p>Each round's updates go through these checks. A check abstains when it cannot tell.</p>
<table class="list">
<thead><tr><th>Check</th><th class="wide">Ran</th><th>What it looks for</th></tr></thead>
<tbody>
{% for name, tally in view.checks.items() %}
<tr><th>{{ name }}</th>
<td>In {{ "{:,}".format(tally.ran) }} of {{ (tally.ran + tally.abstained)|counted("round") }}
{% if tally.abstained %}<small>It last abstained because {{ tally.reason|truncate(500) }}.</small>
{% endif %}</td>
<td>{{ glossary.CHECKS[name]|sentence if name in glossary.CHECKS }}</td></tr>
{% endfor %}
</tbody></table>
</section>
{% endif %}

{% if view.drill %}
<section id="drill">
<h2>The drill: what would be caught here</h2>
<p>The server played a decoy rider of each attack beside the real clients. No decoy reached the
model or a client's evidence. Caught means named or unproven.</p>
{% set results = view.drill.items()|list %}
{% set uncaught = results|rejectattr("1.caught")|list %}
<table class="list">
<thead><tr><th>Attack</th><th class="wide">Outcome</th><th>Why</th></tr></thead>
<tbody>
{% for attack, result in uncaught|selectattr("1.rounds")|list + results|selectattr("1.caught")|list
  + uncaught|rejectattr("1.rounds")|list %}
<tr><th>{{ attack }}<small>{{ glossary.rider(attack) }}</small></th>
<td>{% if result.rounds and not result.caught %}<b class="badge missed">{{ result.outcome }}</b>
{% else %}{{ result.outcome }}{% endif %}</td><td>{{ result.reason }}</td></tr>
{% endfor %}
</tbody></table>
</section>
{% endif %}

{% if digest.excuses %}
<section id="excuses">
<h2>Excuses</h2>
<p>These replies looked like riding, but an honest habit could explain them. A named client's are
in its own record.</p>
{% call(use) long_table(digest.excuses.values()|list, ["Excuse", "Replies", "Why, and who"]) %}
<th>{{ use.name }}</th><td>{{ use.replies|counted("reply", "replies") }}</td>
<td>{{ use.reason|truncate(500)|sentence }}
<div>{% for client in (use.nodes.values()|list)[:10] %}
{{ link(client) }}{{ ", " if not loop.last }}
{%- endfor %}
{% if use.nodes|length > 10 %} and {{ (use.nodes|length - 10)|counted("other") }}{% endif %}
</div></td>
{% endcall %}
</section>
{% endif %}

{% if view.pardons %}
<section id="pardons">
<h2>Pardons</h2>
{% call(pardon) long_table(view.pardons, ["Client", "When", "Why"]) %}
<th>{{ who(digest.client(pardon.node_id)) }}</th><td>After round {{ pardon.round }}</td>
<td>{{ pardon.reason or "No reason was given." }}</td>
{% endcall %}
</section>
{% endif %}

<div class="charts">
{% if work_chart %}
<section id="work">
<h2>Evidence of work</h2>
<p>A dot is a client's work score so far. Without training it stays near 0.</p>
{{ draw(work_chart, "Each client's work score, by round") }}
{{ dot_legend(work_chart) }}
</section>
{% endif %}
{% if energy_chart %}
<section id="energy">
<h2>Energy against the threshold</h2>
<p>Energy says how unusual a reply is.
{% if "evidence" in digest.scores %}
Here a high energy convicts nobody, because honest clients with rare data are unusual too.
{% else %}
A reply over its round's threshold is flagged.
{% endif %}</p>
{{ draw(energy_chart, "Each reply's energy and the threshold, by round, on a logarithmic scale") }}
{{ dot_legend(energy_chart) }}
</section>
{% endif %}
{% if accuracy_chart %}
{% set last = accuracies|max %}
{% set best = (accuracies.items()|max(attribute=1))[0] %}
<section id="accuracy">
<h2>Accuracy</h2>
<p>The shared model got <b>{{ "{:.1%}".format(accuracies[last]) }}</b> of the test set right after
round {{ last }}.
{% if accuracies[best] > accuracies[last] %}
Its best was {{ "{:.1%}".format(accuracies[best]) }}, after round {{ best }}.
{% endif %}</p>
{{ draw(accuracy_chart, "The shared model's accuracy by round") }}
</section>
{% endif %}
</div>
"""
