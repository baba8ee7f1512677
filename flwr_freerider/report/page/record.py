"""One client's own page. The script fills it in, and hides the overview."""

RECORD = """
{% if digest.rounds %}
<main id="record" hidden>
<nav><a class="button" href="#overview">Back to the report</a>
<button id="print" class="button">Print this record</button></nav>
<p class="aside">Free-rider report {{ caption }}{{ " · unfinished" if not view.finished }}</p>
<h1><bdi id="record-name" tabindex="-1"></bdi></h1>
{% if view.attacks %}<p class="notice">{{ SIMULATED_RIDING }}</p>{% endif %}
<p class="aside"{{ " hidden" if audited }}>Node <span id="record-id"></span></p>
<p id="record-standing"></p>
<p id="record-meanings">
{% for standing, meaning in meanings.MEANINGS.items() %}
<span data-standing="{{ standing }}">{{ meaning }}</span>
{% endfor %}
</p>
<p id="record-reason"></p>
<p id="record-share"></p>
<p id="record-part"></p>
<div id="record-pardons"></div>
<h2>Round by round</h2>
<p id="record-merged" class="aside">Rounds that went alike share a line, with the last one's
figures.</p>
<p id="record-cut" class="notice">The middle of this record is left out. The CSV has all of it.</p>
<table class="list">
<thead><tr><th>Round</th><th>Reply</th><th>Standing</th><th>Work score</th>
<th>What was seen, and the measurements</th></tr></thead>
<tbody id="record-lines"></tbody>
</table>
</main>
<script id="records" type="application/json">{{ records }}</script>
<script>{{ SCRIPT }}</script>
{% endif %}
</body>
</html>
"""
