"""The two pages of a statement of shares. They have no script, and are made to be printed."""

from flwr_freerider.report.page.macros import MACROS

PARTS = """
{% macro opening(title) %}
{{ head(title) }}
<body><main class="statement">
<p class="aside">Rounds {{ first }} to {{ last }}
{% if run_name %}· run <bdi>{{ run_name }}</bdi> {% endif %}· as of {{ date }}</p>
<h1>{{ title }}</h1>
{% for note in notes %}<p class="notice">{{ note }}</p>{% endfor %}
{% endmacro %}

{% macro percent(share) %}{{ "{:.{}%}".format(share, 3 if 0 < share < 0.01 else 1) }}{% endmacro %}
{% macro money(amount) %}{{ "{:,f}".format(amount) }}{% endmacro %}
{% macro turns(number) %}{{ "{:g}".format(number|round(2)) }}{% endmacro %}

{% macro closing() %}
<h2>How this was worked out</h2>
<p>A share is <b>worth</b> times <b>attendance</b>, as a part of the same product for all members.
Worth says how far a member's updates could lower the model's error on the server's own examples,
where a typical member has 1. It counts from the first round of all. Attendance is the rounds worked
over the rounds due, in this period. An error, an unchanged model and being offline all count as a
round not worked. Not being picked for a round does not.</p>
<p>Neither the size of an update nor a claimed number of examples earns anything. A member whose
kind of cases the server lacks is undervalued, so a small share says nothing of its conduct.</p>
<p class="aside">Method version {{ method }} of flwr-freerider, on
{{ examples|counted("server example") if examples > 1 else "a loss of one number" }}. An audit of
the stored rounds with the same examples and version gives the same figures.</p>
</main></body></html>
{% endmacro %}
"""

BOARD = """
{{ opening("Statement of shares") }}
<div class="scroll"><table class="figures">
<thead><tr><th>Member</th><th>Worth</th><th>Rounds worked</th><th>Rounds due</th><th>Share</th>
<th>95% interval</th>{% if pool is not none %}<th>Amount</th>{% endif %}</tr></thead>
<tbody>
{% for member, line in lines %}
<tr><th><bdi>{{ member }}</bdi>{% if line.note %}<small>{{ line.note }}</small>{% endif %}</th>
<td>{{ "{:.3f}".format(line.worth) }}</td><td>{{ turns(line.worked) }}</td>
<td>{{ turns(line.due) }}</td><td><b>{{ percent(line.share) }}</b></td>
<td>{% if line.low is not none %}{{ percent(line.low) }} to {{ percent(line.high) }}{% endif %}</td>
{% if pool is not none %}<td><b>{{ money(line.amount) }}</b></td>{% endif %}</tr>
{% endfor %}
<tr class="sum"><th>All</th><td colspan="3"></td><td>100%</td><td></td>
{% if pool is not none %}<td>{{ money(pool) }}</td>{% endif %}</tr>
</tbody></table></div>
<p>The interval says where a share could lie with other examples on the server, and other luck in
training. Members whose intervals overlap cannot be ranked by this statement.</p>
{{ closing() }}
"""

MEMBER = """
{{ opening("Statement for " ~ member) }}
<p class="lead">Your share is <b>{{ percent(line.share) }}</b>
{%- if pool is not none %}, which is <b>{{ money(line.amount) }}</b> of the pool of
{{ money(pool) }}{% endif %}.</p>
{% if line.low is not none %}
<p>A share is measured, and so is not exact. With other examples on the server, and other luck in
training, yours would most likely lie between {{ percent(line.low) }} and {{ percent(line.high) }}.
That range is its 95% interval.</p>
{% endif %}
{% if line.note %}<p class="notice">{{ line.note }}</p>{% endif %}
<h2>The arithmetic</h2>
{% set points, typical = rows|sum(attribute="points"), rows|sum(attribute="typical") %}
<dl class="terms">
<dt>Worth</dt><dd>{% if typical %}Your {{ "{:,.1f}".format(points) }} points ÷ a typical member's
{{ "{:,.1f}".format(typical) }} ={% else %}No update moved the error, so all have{% endif +%}
<b>{{ "{:.3f}".format(line.worth) }}</b></dd>
<dt>Attendance</dt><dd>{{ turns(line.worked) }} rounds worked of {{ turns(line.due) }} due =
<b>{{ "{:.3f}".format(attendance) }}</b></dd>
<dt>Share</dt><dd>{{ "{:.3f} × {:.3f} ÷ {:.3f}".format(line.worth, attendance, total) }}, the sum
for all members, = <b>{{ percent(line.share) }}</b></dd>
</dl>
<h2>Round by round</h2>
<p>Points say how far an update could lower the error. Early rounds offer the most. Where yours were
not measured, they are estimated from your other rounds, and cautiously if you missed the round.
If you trained a missed round's model later, while catching up, that update is measured.</p>
<table class="figures">
<thead><tr><th>Round</th><th>Due</th><th>Worked</th><th>Your points</th>
<th>A typical member's</th></tr></thead>
<tbody>
{% for row in rows %}
<tr><th>{{ row.rounds }}</th>
{% if row.is_in_period %}<td>{{ turns(row.due) }}</td><td>{{ turns(row.worked) }}</td>
{% else %}<td colspan="2" class="aside">before this period</td>{% endif %}
<td>{% if row.is_estimate %}<span class="aside">estimated</span>
{% elif not row.worked %}<span class="aside">made up later</span>{% endif +%}
{{ "{:,.1f}".format(row.points) }}</td><td>{{ "{:,.1f}".format(row.typical) }}</td></tr>
{% endfor %}
<tr class="sum"><th>All</th><td>{{ turns(line.due) }}</td><td>{{ turns(line.worked) }}</td>
<td>{{ "{:,.1f}".format(points) }}</td><td>{{ "{:,.1f}".format(typical) }}</td></tr>
</tbody></table>
{{ closing() }}
"""

BOARD_PAGE, MEMBER_PAGE = (MACROS + PARTS + page for page in (BOARD, MEMBER))
