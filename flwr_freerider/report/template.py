"""The page's Jinja template. It is Python because Flower's app bundle takes only .py files."""

_PARTS = """
{% macro who(client) %}
<bdi class="name">{{ client.name }}</bdi>
{% if view.names.get(client.node_id) %}<small>node {{ client.node_id }}</small>{% endif %}
{% endmacro %}

{% macro badge(client) %}
{% if client.outcome == "wronged" %}<b class="badge wronged">Falsely accused</b>
{% elif client.outcome == "missed" %}<b class="badge missed">Missed</b>
{% elif client.outcome == "convicted" %}<b class="badge convicted">Convicted</b>
{% endif %}
{% endmacro %}

{% macro truth(client) %}
{{ "Rider (%s)" % client.attack if client.attack else "Honest" }}
{%- endmacro %}

{# A table whose first rows are in sight. The next are folded away, and any more are counted. #}
{% macro long_table(items, headings) %}
{% set row = caller %}
{% for part in [items[:10], items[10:1000]] if part %}
{% if not loop.first %}<details><summary>Show {{ part|length }} more</summary>{% endif %}
<table class="list">
<thead><tr>{% for heading in headings %}<th>{{ heading }}</th>{% endfor %}</tr></thead>
<tbody>{% for item in part %}<tr>{{ row(item) }}</tr>{% endfor %}</tbody>
</table>
{% if not loop.first %}</details>{% endif %}
{% endfor %}
{% if items|length > 1000 %}
<p class="aside">The CSV has these and {{ (items|length - 1000)|counted("other") }}.</p>
{% endif %}
{% endmacro %}

{% macro explained_cells(row) %}
{% for mark in row.marks %}
<td class="{{ mark.classes if mark }}" title="
{%- for line in picture.tip(row.client, loop.index0) %}
{{ line }}{% if not loop.last %}&#10;{% endif %}
{% endfor %}"></td>
{%- endfor %}
{% endmacro %}

{% macro grid(rows, in_sight) %}
<div class="scroll">
<table class="grid" style="--columns: {{ picture.columns|length }}; --name: {{ picture.letters }}">
<thead><tr><th class="client">Round</th>
{% for column in picture.columns %}
<th>{{ column[0] if loop.index0 % picture.label_every == 0 }}</th>
{% endfor %}
<th class="flags">Flags</th><th class="verdict">Verdict</th>
{% if simulated %}<th class="truth">Truth</th>{% endif %}
</tr></thead>
<tbody>
{% for row in rows %}
<tr><th title="{{ row.client.name }}, node {{ row.client.node_id }}">
<bdi>{{ row.client.name }}</bdi></th>
{{ explained_cells(row) if in_sight else row.marks|cells }}
<td class="flags">{{ row.client.flags }}</td><td class="verdict">{{ badge(row.client) }}</td>
{% if simulated %}<td class="truth">{{ truth(row.client) }}</td>{% endif %}
</tr>
{% endfor %}
{% if in_sight and picture.others %}
<tr class="others"><th>Worst of {{ picture.others|counted("other") }}</th>
{{ picture.worst_of_others|cells }}</tr>
{% endif %}
</tbody></table></div>
{% endmacro %}

{% macro draw(chart, label) %}
<svg viewBox="0 0 {{ frame.WIDTH }} {{ frame.HEIGHT }}" role="img" aria-label="{{ label }}">
{% for y, text in chart.y_ticks %}
<path class="rule" d="M{{ frame.LEFT }} {{ y }}H{{ frame.RIGHT }}"/>
<text x="{{ frame.LEFT - 6 }}" y="{{ y + 4 }}" text-anchor="end">{{ text }}</text>
{% endfor %}
<g text-anchor="middle">
{% for x, text in chart.x_ticks %}
<text x="{{ x }}" y="{{ frame.BOTTOM + 18 }}">{{ text }}</text>
{% endfor %}
<text x="{{ (frame.LEFT + frame.RIGHT) // 2 }}" y="{{ frame.HEIGHT - 4 }}">Round</text>
</g>
{% for name, path in chart.paths.items() %}<path class="{{ name }}" d="{{ path }}"/>{% endfor %}
</svg>
{% endmacro %}
"""

_OPENING = """
{% set simulated = view.attacks is not none %}
{% set accused = digest.with_outcome("wronged", "convicted") %}
{% set wronged = digest.with_outcome("wronged") %}
{% set missed = digest.with_outcome("missed") %}
{% set headline %}
{% if accused %}
{{ "{:,}".format(accused|length) }} of {{ digest.clients|length|counted("client") }}
{{- " is" if accused|length == 1 else " are" }} accused of free riding
{%- elif digest.rounds %}
Nobody is accused of free riding{{ " so far" if not view.finished }}
{%- else %}
No round has been played yet
{%- endif %}
{% endset %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ headline }}</title>
<style>{{ STYLE }}</style>
</head>
<body><main>
<header>
<p class="aside">Free-rider report
{% if digest.rounds %}
· {{ digest.clients|length|counted("client") }} · {{ digest.rounds|length|counted("round") }}
{% endif %}
{% if simulated %}· simulated on {{ settings.get("dataset", "test data") }}{% endif +%}
{% if "detector" in settings %}· detector: {{ settings.detector }}{% endif %}
</p>
<h1>{{ headline }}</h1>
{% if not view.finished %}
<p id="unfinished" class="notice"><b>This run is unfinished.</b> It has played
{{ digest.rounds|length }} of {{ settings.get("rounds", "its") }} rounds, and the verdicts may
change.</p>
{% endif %}
{% if digest.rounds %}
<p id="gist">
{% if accused %}A free rider takes the shared model without training it.{% endif +%}
{% if settings.get("detector") == "none" %}
<b>No detector was switched on, so no client was tested.</b>
{% else %}
The guard flagged {{ digest.clients|sum(attribute="flags")|counted("reply", "replies") }} and
{% if settings.get("action") == "monitor" %}
only watched: flagged replies still went into the model.
{% else %}
left {{ "{:,}".format(digest.counts.excluded) }} out of the model.
{% endif %}
{% endif %}
{% if accused and settings.get("action") == "ban" %}
Convicted clients were sent no more models.
{% endif %}
{% if digest.counts.rejected %}
It <a href="#replies">rejected {{ digest.counts.rejected|counted("reply", "replies") }}</a> as
unusable.
{% endif %}
{% if view.notes %}
See the <a href="#notes">{{ view.notes|length|counted("note") }}</a> on what it could not do.
{% endif %}
</p>
{% endif %}
{% if simulated and digest.rounds %}
<ul id="truth" class="tiles">
<li><b>{{ accused|length - wronged|length }} of {{ view.attacks|length }}</b> riders caught</li>
<li{% if missed %} class="missed"{% endif %}><b>{{ missed|length }}</b>
rider{{ "s" if missed|length != 1 }} missed{{ " so far" if not view.finished }}</li>
<li{% if wronged %} class="wronged"{% endif %}>
<b>{{ wronged|length }} of {{ digest.clients|length - view.attacks|length }}</b>
honest clients accused</li>
</ul>
{% endif %}
</header>

{% if accused %}
<section id="accused">
<h2>Who, and why</h2>
{% call(client) long_table(accused, ["Client", "Verdict"] + ["Truth"] * simulated + ["Why"]) %}
<th>{{ who(client) }}</th>
<td>{{ badge(client) }}
{% if client.convicted_in is not none %}<small>since round {{ client.convicted_in }}</small>
{% endif %}</td>
{% if simulated %}<td>{{ truth(client) }}</td>{% endif %}
<td>{{ client.verdict }}</td>
{% endcall %}
</section>
{% endif %}

{% if missed and digest.rounds %}
<section id="missed">
<h2>Riders that were not caught{{ " so far" if not view.finished }}</h2>
{% if settings.get("attack-start", 1) != 1 %}
<p>Riders train honestly before round {{ settings["attack-start"] }}.</p>
{% endif %}
{% call(client) long_table(missed, ["Client", "Verdict", "Truth", "What the guard saw"]) %}
<th>{{ who(client) }}</th><td>{{ badge(client) }}</td><td>{{ truth(client) }}</td>
<td>{% if client.marks %}
Flagged in {{ client.flags }} of its {{ client.marks|length|counted("round") }}.
{% else %}It was never asked to train.{% endif %}</td>
{% endcall %}
</section>
{% endif %}
"""

_EVIDENCE = """
{% if digest.rounds %}
<section id="evidence">
<h2>Evidence, round by round</h2>
<p>A flag is one round's finding, and a conviction weighs all of a client's rounds.
{% if picture.others %}These are the {{ picture.rows|length }} clients that most need a look.
{% endif %}
{% if picture.width > 1 %}Each column shows the worst of {{ picture.width }} rounds.{% endif +%}
Point at a cell for its reason and scores.</p>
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

<div class="charts">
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
<ul class="legend">
{% for outcome, text in [("convicted", "convicted"), ("wronged", "falsely accused"),
  ("missed", "missed rider"), ("free", "not accused")] if "dots " + outcome in energy_chart.paths %}
<li><i class="dot {{ outcome }}"></i> {{ text }}</li>
{% endfor %}
{% if digest.thresholds %}<li><i class="dash"></i> threshold</li>{% endif %}
</ul>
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

_CLOSING = """
{% if digest.rounds %}
<section id="replies">
<h2>Rejected, mended and missing replies</h2>
{% if digest.mishaps %}
<p>{{ "{0[rejected]:,} rejected, {0[mended]:,} mended and {0[missing]:,} missing."
.format(digest.counts) }} These are faults, and accuse nobody of free riding.</p>
{% call(mishap) long_table(digest.mishaps, ["Client", "Replies", "Rounds", "Why"]) %}
<th>{{ who(mishap.client) }}</th>
<td>{{ mishap.rounds|length }} {{ mishap.kind }}
{% if mishap.phase == "evaluate" %}<small>in evaluation</small>{% endif %}</td>
<td>{{ mishap.rounds|spans }}</td>
<td>{% for reason in mishap.reasons %}
<div>{{ "Later: " if not loop.first }}{{ reason|truncate(500) }}</div>
{% endfor %}</td>
{% endcall %}
{% else %}
<p>There were none.</p>
{% endif %}
</section>
{% endif %}

{% if view.notes %}
<section id="notes">
<h2>Notes</h2>
<ul>
{% for note, rounds in view.notes.items() %}
<li>{{ note }}
{# A note keeps its first 49 rounds and its latest. #}
{% if rounds|length >= 50 and rounds[-1] > rounds[-2] + 1 %}
<small>Rounds {{ rounds[:-1]|spans }} and later, most recently {{ rounds[-1] }}</small>
{% elif rounds %}
<small>Round{{ "s" if rounds|length > 1 }} {{ rounds|spans }}</small>
{% endif %}</li>
{% endfor %}
</ul>
</section>
{% endif %}

{% if digest.rounds %}
<section id="ledger">
<h2>The ledger</h2>
<p>Every client's scores and reasons in every round, for a spreadsheet.
{% if download %}
<a class="button" download="{{ download[0] }}" href="{{ download[1] }}">
Download {{ download[0] }}</a>
{% elif view.config %}
Run <code>freerider report DIR</code> on this run's folder to write <code>ledger.csv</code> there.
{% else %}
Call <code>guard.report.write_csv(path)</code> to write it.
{% endif %}</p>
</section>
{% endif %}

{% if settings %}
<details id="settings"><summary>Settings of this run</summary>
<dl>{% for key, value in settings.items() %}
<div><dt>{{ key }}</dt><dd>{{ value }}</dd></div>
{% endfor %}</dl>
</details>
{% endif %}
</main></body>
</html>
"""

PAGE = _PARTS + _OPENING + _EVIDENCE + _CLOSING
