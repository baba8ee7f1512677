"""The pieces that several parts of the page use."""

MACROS = """
{% macro head(title) %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{{ SCRIPT_HASH }}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>{{ STYLE }}</style>
</head>
{% endmacro %}

{% macro run_and_date() %}
{% if view.run_name %}· run <bdi>{{ view.run_name }}</bdi> {% endif %}· as of {{ view.date }}
{%- endmacro %}

{% macro link(client) %}
<a href="#client-{{ client.node_id }}"><bdi>{{ client.name }}</bdi></a>
{%- endmacro %}

{% macro who(client) %}
<span class="name">{{ link(client) }}</span>
{% if view.names.get(client.node_id) and not audited %}<small>node {{ client.node_id }}</small>
{% endif %}
{% endmacro %}

{% macro badge(client) %}<b class="badge {{ client.tone }}">{{ client.label }}</b>{% endmacro %}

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

{% macro client_table(clients) %}
{% call(client) long_table(clients, ["Client", "Standing"] + ["Truth"] * simulated + ["Why"]) %}
<th>{{ who(client) }}</th>
<td>{{ badge(client) }}
{% if client.standing == "convicted" and client.convicted_in is not none %}
<small>since round {{ client.convicted_in }}</small>
{% endif %}
{% if client.outcome == "missed" %}<small>stands as {{ client.standing }}</small>{% endif %}
{% if client.work %}<small>work score {{ client.work }}</small>{% endif %}</td>
{% if simulated %}
<td>{{ truth(client) }}<small>{{ glossary.rider(client.attack or "") }}</small></td>
{% endif %}
<td>{% if client.reason %}{{ client.reason }}
{% elif client.marks %}
Flagged in {{ client.flags }} of its {{ client.marks|length|counted("round") }}.
{% else %}It was never asked to train.{% endif %}</td>
{% endcall %}
{% endmacro %}

{% macro grid(rows, in_sight) %}
<div class="scroll" tabindex="0" role="region" aria-label="Clients by round">
<table class="grid" style="--columns: {{ picture.columns|length }}; --name: {{ picture.letters }}">
<thead><tr><th class="client">Client</th>
<th class="verdict">Standing</th>
{% if view.work %}<th class="work">Work score</th>{% endif %}
{% for column in picture.columns %}
<th class="round">{{ column[0] if loop.index0 % picture.label_every == 0 }}</th>
{% endfor %}
<th class="flags">Flags</th>
{% if simulated %}<th class="truth">Truth</th>{% endif %}
</tr></thead>
<tbody>
{% for row in rows %}
<tr><th>{{ link(row.client) }}</th><td class="verdict">{{ badge(row.client) }}</td>
{% if view.work %}<td class="work">{{ row.client.work or "" }}</td>{% endif %}
{{ row.marks|cells }}<td class="flags">{{ row.client.flags }}</td>
{% if simulated %}<td class="truth">{{ truth(row.client) }}</td>{% endif %}
</tr>
{% endfor %}
{% if in_sight and picture.others %}
<tr class="others"><th>Worst of {{ picture.others|counted("other") }}</th>
<td class="verdict" colspan="{{ 2 if view.work else 1 }}"></td>
{{ picture.worst_of_others|cells }}</tr>
{% endif %}
</tbody></table></div>
{% endmacro %}

{% macro dot_legend(chart) %}
<ul class="legend">
{% for outcome, text in [("convicted", "convicted"), ("wronged", "falsely accused"),
  ("silent", "named for silence"), ("unproven", "unproven"),
  ("missed", "missed rider"), ("free", "others")]
  if "dots " + outcome in chart.paths %}
<li><i class="dot {{ outcome }}"></i> {{ text }}</li>
{% endfor %}
{% if "threshold" in chart.paths %}<li><i class="dash"></i> threshold</li>{% endif %}
</ul>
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
