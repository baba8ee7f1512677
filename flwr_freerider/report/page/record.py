"""One client's record. In the report the script fills it in, and alone it is filled in here."""

RECORD_MACRO = """
{% macro record(client=none, facts={}, lines=[]) %}
<main id="record" class="{{ client.tone if client }}"{{ " hidden" if not client }}>
{% if not client %}
<nav><a class="button" href="#overview">Back to the report</a>
<button id="save" class="button">Save this record alone</button>
<button id="print" class="button">Print this record</button></nav>
{% endif %}
<p id="record-run" class="aside">Free-rider record {{ run_and_date() }}
{{- " · simulated run" if is_simulated }}{{ " · unfinished" if not view.finished }}</p>
<h1><bdi id="record-name" tabindex="-1">{{ client.name if client }}</bdi></h1>
{% if has_riders %}<p class="notice">{{ SIMULATED_RIDING }}</p>{% endif %}
<p class="aside"{{ " hidden" if view.config.get("audit") }}>Node
<span id="record-id">{{ client.node_id if client }}</span></p>
<p id="record-standing">{{ badge(client) if client }}</p>
<div id="record-facts">
{% for name in FACTS %}<p id="record-{{ name }}">{{ facts.get(name, "") }}</p>{% endfor %}
</div>
<h2>Round by round</h2>
{% if not client %}
<p id="record-merged" class="aside">Rounds that went alike share a line, with the last one's
figures.</p>
<p id="record-cut" class="notice">The middle of this record is left out. The run's operator has all
of it in the ledger.</p>
{% endif %}
<table class="list">
<thead><tr><th>Round</th><th>Reply</th><th>Standing</th><th>Work score</th>
<th>What was seen, and the measurements</th></tr></thead>
<tbody id="record-lines">
{% for line in lines %}
{% set entry, work, error = line.entry, line.score("work"), line.score("work-error") %}
<tr><th>Round {{ entry.round }}</th><td>{{ line.fate }}</td>
<td>{% if entry.standing_after %}
<b class="badge {{ entry.standing_after }}">{{ entry.standing_after }}</b>{% endif %}</td>
<td>{% if work is number %}<span class="unit">work score </span>{{ "{:z.2f}".format(work) }}
{{- " ± {:.2f}".format(error) if error is number }}{% endif %}</td>
<td>{{ line.seen }}{% if entry.excuse %} <b class="excuse">Excuse: {{ entry.excuse }}</b>{% endif %}
<small>{% for name in measurements if name in entry.scores %}
{{ name }} {{ (line.score(name)|string).removesuffix(".0") }}{{ ", " if not loop.last }}
{%- endfor %}</small></td></tr>
{% endfor %}
</tbody>
</table>
<h2>What the words mean</h2>
<dl class="terms">
<dt>free riding</dt><dd>Taking the shared model without training it.</dd>
<dt>update</dt><dd>The change that a client makes to the model that it is sent.</dd>
<dt>flagged</dt><dd>One update looked suspect. A conviction takes several rounds.</dd>
<dt>excuse</dt><dd>An honest habit could explain what was seen, so it was not held against it.</dd>
<dt>work score</dt><dd>How clearly the updates show training, up to 1. Without training it stays
near 0. The figure after ± is its standard error.</dd>
{% for standing, meaning in glossary.STANDINGS.items() %}
<dt>{{ standing }}</dt><dd>{{ meaning }}</dd>
{% endfor %}
{% for name in measurements if name in glossary.MEASUREMENTS %}
<dt>{{ name }}</dt><dd>{{ glossary.MEASUREMENTS[name] }}</dd>
{% endfor %}
</dl>
</main>
{% endmacro %}
"""

RECORD_IN_REPORT = """
{% if digest.rounds %}
{{ record() }}
<script id="records" type="application/json">{{ records }}</script>
<script>{{ SCRIPT }}</script>
{% endif %}
</body>
</html>
"""

RECORD_ALONE = """
{{ head("Record of " ~ client.name) }}
<body>{{ record(client, facts, lines) }}</body>
</html>
"""
