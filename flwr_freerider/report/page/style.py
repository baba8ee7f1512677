"""The page's CSS. No meaning rests on hue alone: shades darken, and signs have shapes."""

STYLE = """
:root {
  color-scheme: light dark;
  --paper: #fff; --ink: #1c2330; --faint: #5b6575; --rule: #dde1e8; --wash: #f3f5f8;
  --convicted: #b3261e; --wronged: #6d35b8; --missed: #a34e00; --free: #a3adbd; --blue: #1f62c4;
  --working: #1e7142; --unproven: #7a6200; --idle: #1f62c4; --unjudged: #3d4553;
  --s0: #e4e9f0; --s1: #fde9b8; --s2: #fbd088; --s3: #f6ab63; --s4: #ec8151;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --paper: #14181f; --ink: #e6e9ef; --faint: #9ba6b6; --rule: #323a47; --wash: #1d232d;
    --convicted: #ff8a7e; --wronged: #c5a3ff; --missed: #ffb45e; --free: #71809a; --blue: #7db1ff;
    --working: #6fd39a; --unproven: #e8d45c; --idle: #7db1ff; --unjudged: #c3cad6;
    --s0: #29313d; --s1: #4d4327; --s2: #6e5226; --s3: #8f5a29; --s4: #b05a33;
  }
}
* { box-sizing: border-box; print-color-adjust: exact; }
[hidden] { display: none !important; }
body { margin: 0; background: var(--paper); color: var(--ink); }
main { max-width: 1120px; margin: auto; padding: 24px 20px 48px; overflow-wrap: anywhere; }
main { font: 15px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; }
h1 { margin: 2px 0 8px; font-size: 30px; line-height: 1.2; }
h2 { margin: 28px 0 6px; font-size: 19px; }
p { margin: 6px 0; }
a, summary { color: var(--blue); }
summary { margin: 10px 0; cursor: pointer; }
small { display: block; font-size: 12px; font-weight: normal; }
small, .aside, dt, thead th, .legend { color: var(--faint); }
code { padding: 1px 4px; border-radius: 4px; background: var(--wash); }
.notice { padding: 8px 12px; border-left: 4px solid var(--s4); background: var(--wash); }
.button { display: inline-block; padding: 4px 12px; border: 1px solid; border-radius: 6px; }
.button { background: none; color: var(--blue); font: inherit; }
.button { text-decoration: none; cursor: pointer; }
#blind-spots { margin-top: 12px; font-size: 14px; }
#blind-spots p, #blind-spots ul { margin: 2px 0; }
#blind-spots ul { padding-left: 18px; }
#finder { margin-top: 14px; }
#finder label { font-weight: bold; }
#query { width: 280px; max-width: 100%; margin: 0 8px; padding: 6px 10px; font-size: 16px; }
#query { border: 1px solid var(--faint); border-radius: 6px; background: none; color: inherit; }
#query::placeholder { color: var(--faint); }
#matches { display: flex; flex-wrap: wrap; gap: 0 24px; margin: 0; padding: 0; list-style: none; }
#matches a { display: inline-block; padding: 8px 0; }
#record nav { display: flex; flex-wrap: wrap; gap: 10px; margin-bottom: 16px; }
#record-name { outline: none; }
#record-reason { font-size: 17px; }
#record-ban, #record-truth { font-weight: bold; }
#record.missed .working { --tone: var(--missed); }
#record .list thead th:not(:last-child) { width: min(118px, 14vw); }
#settings { margin-top: 24px; }
#settings dl { columns: 280px; column-gap: 32px; font-size: 13px; }
dl div { display: flex; justify-content: space-between; border-bottom: 1px solid var(--rule); }
.terms { display: grid; grid-template-columns: 120px 1fr; gap: 2px 12px; font-size: 13px; }
.terms dd { margin: 0; }

.convicted { --tone: var(--convicted); }
.wronged { --tone: var(--wronged); }
.missed { --tone: var(--missed); }
.working { --tone: var(--working); }
.unproven { --tone: var(--unproven); }
.idle, .silent { --tone: var(--idle); }
.unjudged { --tone: var(--unjudged); }
.undecided { --tone: var(--faint); }
.free { --tone: var(--free); }
.accuracy { --tone: var(--blue); }
.badge { padding: 1px 8px; border-radius: 9px; background: var(--tone); color: var(--paper); }
.badge { font-size: 12px; white-space: nowrap; }
.legend { display: flex; flex-wrap: wrap; padding: 0; list-style: none; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 8px; }
.tiles { margin: 14px 0; padding: 0; list-style: none; }
.tiles li { padding: 6px 12px 8px; border-radius: 8px; background: var(--tone, var(--wash)); }
.tiles li[class], .tiles li[class] small { color: var(--paper); }
.tiles b { margin-right: 2px; font-size: 22px; }

table { width: 100%; table-layout: fixed; }
th { text-align: left; }
thead th { font-size: 12px; font-weight: normal; }
thead th { position: sticky; top: 0; background: var(--paper); }
.list { border-collapse: collapse; font-size: 14px; }
.list th, .list td { padding: 6px 14px 6px 0; border-bottom: 1px solid var(--rule); }
.list tr { vertical-align: baseline; break-inside: avoid; }
.list thead th:not(:last-child) { width: min(165px, 17vw); }
.list thead th:first-child { width: 210px; }
.list thead tr th.wide { width: 250px; }
svg.share { display: block; height: 14px; margin-bottom: 2px; overflow: visible; }
svg.share rect { fill: var(--tone); opacity: 0.55; }
svg.share path { stroke: var(--ink); stroke-width: 1.5; vector-effect: non-scaling-stroke; }
.unit { display: none; }
.name { display: block; }
@media screen and (max-width: 760px) {
  .list thead { display: none; }
  .unit { display: inline; }
  .list tr { display: flex; flex-wrap: wrap; border-bottom: 1px solid var(--rule); }
  .list th, .list td { border: 0; }
  .list td:last-child { width: 100%; padding-top: 0; }
  #query { width: 100%; margin: 4px 0; }
}

.scroll { max-height: 90vh; overflow: auto; }
.grid { --client: max(80px, var(--name) * 8.4px + 8px); border-spacing: 0; }
.grid { min-width: calc(var(--client) + 370px + min(var(--columns) * 22px, 560px)); }
.grid { max-width: calc(var(--client) + 380px + var(--columns) * 48px); }
.grid { font-size: 13px; white-space: nowrap; }
.grid th, .grid td { height: 24px; padding: 0; font-weight: normal; }
.grid td { border: solid var(--paper); border-width: 0 1px 2px 0; cursor: pointer; }
.grid th:first-child { position: sticky; left: 0; z-index: 1; background: var(--paper); }
.grid thead th { z-index: 2; }
.grid thead th:first-child { z-index: 3; }
.grid a { scroll-margin-top: 30px; }
@media (pointer: coarse) { .grid th, .grid td { height: 36px; } }
.grid td, .grid thead th { text-align: center; }
.grid tbody th, .grid td.truth { white-space: normal; }
.grid tbody tr:hover { background: var(--wash); }
.grid th.client { width: var(--client); text-align: left; }
.grid th.flags { width: 48px; }
.grid :is(th, td).verdict { width: 124px; text-align: left; }
.grid :is(th, td).work { width: 92px; text-align: left; }
.grid :is(th, td).truth { width: 112px; text-align: left; }
.grid .others th { font-style: italic; }
/* On a phone, a client's rounds take a line of their own under its name. */
@media screen and (max-width: 760px) {
  .scroll { max-height: none; overflow: visible; }
  .grid, .grid thead, .grid tbody { display: block; min-width: 0; }
  .grid thead { position: sticky; top: 0; z-index: 2; background: var(--paper); }
  .grid tr { display: flex; flex-wrap: wrap; }
  .grid td, .grid th.round { flex: 1 1 0; min-width: 1px; height: 24px; line-height: 22px; }
  .grid th.round { display: flex; justify-content: center; background: none; font-size: 10px; }
  .grid :is(.flagged, .excused)::after { font-size: min(10px, 240px / var(--columns)); }
  .grid tbody th:first-child { position: static; width: calc(100% - 124px); height: auto; }
  .grid tbody th:first-child, .grid td.verdict { padding-top: 8px; }
  .grid td.verdict { flex: none; height: auto; text-align: right; }
  .grid :is(.work, .flags, .truth, th.client, th.verdict) { display: none; }
}
.s0 { background: var(--s0); }
.s1 { background: var(--s1); }
.s2 { background: var(--s2); }
.s3 { background: var(--s3); }
.s4 { background: var(--s4); }
.s5 { background: var(--convicted); color: var(--paper); }
.flagged::after { content: "●"; font-size: 10px; vertical-align: 1px; }
.rejected::after { content: "×"; font-weight: bold; }
.excused::after { content: "○"; font-size: 11px; vertical-align: 1px; }
.held::after { content: "‹"; }
.mended::after { content: "~"; }
.missing::after { content: "?"; }
.legend { gap: 4px 16px; margin: 8px 0; font-size: 13px; }
.legend li { display: flex; align-items: center; }
.legend i { width: 18px; height: 18px; color: var(--ink); font: 13px/18px sans-serif; }
.legend i { text-align: center; }
.legend i:last-of-type { margin-right: 6px; }
.legend .unasked { border: 1px solid var(--rule); }
.legend .dot { width: 8px; height: 8px; border-radius: 50%; background: var(--tone); }
.legend .dash { height: 0; border-top: 2px dashed; }

.statement { max-width: 820px; }
.statement .scroll { max-height: none; }
.statement .terms { font-size: inherit; }
.lead { font-size: 19px; }
.figures { margin: 12px 0; border-collapse: collapse; table-layout: auto; }
.figures { font-variant-numeric: tabular-nums; overflow-wrap: break-word; }
.figures tr { border-bottom: 1px solid var(--rule); break-inside: avoid; vertical-align: baseline; }
.figures th, .figures td { padding: 4px 0 4px 14px; text-align: right; }
.figures td { white-space: nowrap; }
.figures th:first-child { padding-left: 0; text-align: left; }
.figures .sum { border-top: 2px solid var(--ink); font-weight: bold; }

.charts { display: grid; column-gap: 40px; }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); }
.charts section { display: grid; grid-row: span 4; grid-template-rows: subgrid; }
.charts p { margin-top: 0; }
svg { width: 100%; }
svg text { fill: var(--faint); font-size: 12px; }
svg path { fill: none; stroke: var(--tone); stroke-width: 2; stroke-linejoin: round; }
svg .rule { stroke: var(--rule); stroke-width: 1; }
svg .dots { stroke-width: 5; stroke-linecap: round; }
svg .threshold { stroke: var(--ink); stroke-width: 1.5; stroke-dasharray: 5 4; }
svg .threshold { stroke-linecap: square; }

@media print {
  main { padding: 0; }
  #finder, #record nav { display: none; }
  .scroll { max-height: none; overflow: visible; }
  .grid { min-width: 0; font-size: 10px; }
  thead th, .grid th:first-child { position: static; }
  #record .list { font-size: 11px; }
  h2 { break-after: avoid; }
  .charts section { break-inside: avoid; }
}
"""
