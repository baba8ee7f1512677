"""The top of the page: the counts, the blind spots, and the clients that need a look."""

OPENING = """
{% set simulated = view.attacks is not none %}
{% set audited = view.config.get("audit") %}
{% set accused = digest.with_outcome("wronged", "convicted") %}
{% set silent = digest.with_outcome("silent") %}
{% set wronged = digest.with_outcome("wronged") %}
{% set missed = digest.with_outcome("missed") %}
{% set untested = settings.get("detector") == "none" %}
{% set unread = digest.standings["unjudged"] >= digest.clients|selectattr("marks")|list|length %}
{% set caption %}
{{ run_and_date() }}
{% if digest.rounds %}
· {{ digest.clients|length|counted("client") }} · {{ digest.rounds|length|counted("round") }}
{% endif %}
{% if audited %}· audit of stored rounds{% endif +%}
{% if simulated %}· simulated on {{ settings.get("dataset", "test data") }}{% endif +%}
{% if "detector" in settings %}· detector: {{ settings.detector }}{% endif %}
{% endset %}
{% set headline %}
{% if accused %}
{{ "{:,}".format(accused|length) }} of {{ digest.clients|length|counted("client") }}
{{- " is" if accused|length == 1 else " are" }} accused of free riding
{%- if silent %}, and {{ "{:,}".format(silent|length) }} more never contributed{% endif %}
{%- elif silent %}
{{ "{:,}".format(silent|length) }} of {{ digest.clients|length|counted("client") }} never
{{- " contributed anything" }}
{%- elif not digest.rounds %}
No round has been played yet
{%- elif untested or unread %}
No client was judged
{%- elif digest.standings["working"] %}
Nobody is accused{{ " so far" if not view.finished }}, and {{
"{:,}".format(digest.standings["working"]) }} of {{ digest.clients|length|counted("client") }}
{{- " is" if digest.standings["working"] == 1 else " are" }} shown to work
{%- else %}
Nobody is accused{{ " so far" if not view.finished }}, but nobody is shown to work
{%- endif %}
{% endset %}
{{ head(headline) }}
<body><main id="overview">
<header>
<p class="aside">Free-rider report {{ caption }}</p>
<h1>{{ headline }}</h1>
{% if view.attacks %}<p class="notice">{{ SIMULATED_RIDING }}</p>{% endif %}
{% if not view.finished %}
<p id="unfinished" class="notice"><b>This run is unfinished.</b> It has played
{{ digest.rounds|length }} of {{ settings.get("rounds", "its") }} rounds, and the verdicts may
change.</p>
{% endif %}
{% if digest.rounds %}
<p id="gist">
A free rider takes the shared model without training it.
{% if untested %}
<b>No detector was switched on, so no client was tested.</b>
{% elif audited %}
The audit flagged {{ digest.clients|sum(attribute="flags")|counted("reply", "replies") }}. A guard
would have left {{ "{:,}".format(digest.counts.excluded) }} out of the model.
{% else %}
The guard flagged {{ digest.clients|sum(attribute="flags")|counted("reply", "replies") }} and
{% if settings.get("action") == "monitor" %}
only watched: flagged replies still went into the model.
{% else %}
left {{ "{:,}".format(digest.counts.excluded) }} out of the model.
{% endif %}
{% endif %}
{% if digest.counts.unflagged %}
Of those left out, {{ "{:,}".format(digest.counts.unflagged) }} had no flag. Replies are also left
out if they hold nothing new, or come from a client that is already convicted.
{% endif %}
{% if accused and settings.get("action") == "ban" %}
Convicted clients were sent no more models.
{% endif %}
{% if view.held %}
It <a href="#held">holds {{ view.held|length|counted("client") }} back</a> from the newest model.
{% endif %}
{% if digest.counts.rejected %}
It <a href="#replies">rejected {{ digest.counts.rejected|counted("reply", "replies") }}</a> as
unusable.
{% endif %}
{% if view.notes %}
See the <a href="#notes">{{ view.notes|length|counted("note") }}</a> on what it could not do.
{% endif %}
</p>
{% if not digest.standings["working"] and not untested %}
<p id="blind" class="notice"><b>This report clears nobody.</b> No client is shown to work, so one
that is not accused may still be riding.
{% if view.drill %}See <a href="#drill">what the drill caught</a>.
{% elif not unread %}A drill, with decoy riders, shows which attacks would be caught here.
{% endif %}</p>
{% endif %}
<ul id="standings" class="tiles">
{% for standing, meaning in glossary.STANDINGS.items() %}
<li{% if digest.standings[standing] %} class="{{ standing }}"{% endif %}>
<b>{{ "{:,}".format(digest.standings[standing]) }}</b> {{ standing }}
<small>{{ meaning }}</small></li>
{% endfor %}
</ul>
{% if simulated %}
{% set riders = view.attacks|length %}
{% set honest = digest.clients|length - riders %}
{% set unproven = riders - missed|length - accused|length + wronged|length - silent|length %}
<p id="truth"><b>The simulation's truth:</b>
{% if riders %}
{{ accused|length - wronged|length }} of {{ riders|counted("rider") }} convicted
{%- if silent %}, {{ silent|length }} named for silence{% endif %}
{%- if unproven %}, {{ unproven }} unproven{% endif %}
{%- if missed %}, <b class="badge missed">{{ missed|length }} missed
{{- " so far" if not view.finished }}</b>{% endif %}.
{% else %}
nobody rode.
{% endif %}
{% if wronged %}
<b class="badge wronged">{{ wronged|length }} of {{ honest|counted("honest client") }} accused</b>
{% elif honest %}
No honest client was accused.
{% endif %}</p>
{% endif %}
{% if view.drill %}
{% set played = view.drill.values()|selectattr("rounds")|list %}
{% set caught = played|selectattr("caught")|list %}
{% set named = caught|rejectattr("standing", "eq", "unproven")|list|length %}
<p id="drilled"><b>The <a href="#drill">drill</a></b> tried the guard with decoy riders.
{% if played %}
It caught {{ caught|length }} of the {{ played|length|counted("attack") }} that it played
{%- if caught %}: {{ named }} named and {{ caught|length - named }} unproven{% endif %}.
{% endif %}
{% if view.drill|length > played|length %}
It could not play {{ (view.drill|length - played|length)|counted("attack") }}, so it says nothing
of {{ "that one" if view.drill|length - played|length == 1 else "those" }}.
{% endif %}</p>
{% endif %}
<div id="blind-spots" class="notice">
<p><b>What this report cannot tell</b></p>
<ul>{% for spot in blind_spots %}<li>{{ spot|truncate(800) }}</li>{% endfor %}</ul>
</div>
<div id="finder" role="search" hidden>
<label>Find a client
<input id="query" type="search" placeholder="Name, number or standing" autocomplete="off"></label>
<span id="found" class="aside" role="status"></span>
<ul id="matches"></ul>
</div>
<noscript><p class="aside">Finding a client, and each client's own record, need JavaScript.</p>
</noscript>
<p><a href="#ledger">{{ "Download" if download else "Get" }} the ledger</a> of every reply.</p>
{% endif %}
</header>

{% if accused %}
<section id="accused">
<h2>Who, and why</h2>
{{ client_table(accused) }}
</section>
{% endif %}

{% if silent %}
<section id="silent">
<h2>Named for never contributing, but not convicted</h2>
{{ client_table(silent) }}
</section>
{% endif %}

{% set doubtful = digest.worth_a_look() %}
{% if doubtful %}
<section id="doubtful">
<h2>Not accused, but worth a look</h2>
{{ client_table(doubtful) }}
</section>
{% endif %}

{% if view.held %}
<section id="held">
<h2>Held back from the newest model</h2>
<p>A client gets a newer model for each update that is kept. Being held back accuses nobody.</p>
{% set held = digest.clients|selectattr("node_id", "in", view.held)|list %}
{% call(client) long_table(held, ["Client", "Since", "Newest model sent", "Why"]) %}
{% set hold = view.held[client.node_id] %}
<th>{{ who(client) }}</th><td><span class="unit">since</span> round {{ hold.since }}</td>
<td><span class="unit">last sent</span>
{{ "none" if hold.newest_model is none else model_name(hold.newest_model) }}</td>
<td>{{ hold.reason|sentence }}</td>
{% endcall %}
</section>
{% endif %}

{% if missed and digest.rounds %}
<section id="missed">
<h2>Riders that were not caught{{ " so far" if not view.finished }}</h2>
{% if settings.get("attack-start", 1) != 1 %}
<p>Riders train honestly before round {{ settings["attack-start"] }}.</p>
{% endif %}
{{ client_table(missed) }}
</section>
{% endif %}
"""
