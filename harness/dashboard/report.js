// Draws the report's plots and answers its form. Every number was computed when the page was built.
"use strict";

function draw(element, { traces, layout }) {
  const named = new Set();
  for (const trace of traces) {
    trace.legendgroup = trace.name;
    trace.showlegend ??= !named.has(trace.name);
    named.add(trace.name);
  }
  // The legend gets room of its own below the axes, so that a narrow plot keeps its height.
  const entryWidth = 60 + (7 * [...named].join("").length) / named.size;
  const columns = Math.max(Math.floor((element.clientWidth - 10) / entryWidth), 1);
  const legendHeight = layout.height ? 0 : 20 * Math.ceil(named.size / columns) + 12;
  const common = {
    height: 340 + legendHeight,
    margin: { l: layout.height ? 20 : 64, r: 12, t: 8, b: 48 + legendHeight },
    font: { family: "system-ui, sans-serif", size: 11 },
    legend: { orientation: "h", xref: "container", yref: "container", x: 0, y: 0, yanchor: "bottom", tracegroupgap: 0 },
    showlegend: !layout.height,
    dragmode: false, // a finger on a plot scrolls the page
  };
  Plotly.react(element, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
}

function filled(tag, content) {
  const element = document.createElement(tag);
  element.append(...content);
  return element;
}

// Each list keeps its choice while that is on offer, unless a choice of model has made it arbitrary.
function answer(questions, selects, changed) {
  let node = questions;
  let plot;
  selects.forEach((select, level) => {
    const labels = node.options.map((option) => option.label);
    const keeps = level <= changed || changed === 0 || changed >= 3;
    const place = keeps && labels.includes(select.value) ? labels.indexOf(select.value) : node.default;
    select.replaceChildren(...labels.map((label) => new Option(label, label)));
    select.selectedIndex = place;
    select.disabled = false;
    node = node.options[place];
    plot = node.plot ?? plot;
  });
  const rows = node.rows.map((row) => filled("tr", row.map((cell) => filled("td", [cell]))));
  document.querySelector("#ask tbody").replaceChildren(...rows);
  document.querySelector("#ask ul").replaceChildren(...node.others.map((text) => filled("li", [text])));

  const { traces, layout } = structuredClone(plot);
  layout.xaxis.range[1] = Math.max(layout.xaxis.range[1], Math.log10(node.error) + 0.1);
  layout.shapes = [{ type: "line", x0: node.error, x1: node.error, yref: "paper", y0: 0, y1: 1, line: { width: 1 } }];
  draw(document.getElementById("precision"), { traces, layout });
}

const form = document.querySelector("#ask form");
if (form) {
  const questions = JSON.parse(form.dataset.questions);
  const selects = [...form.elements];
  form.addEventListener("change", (event) => answer(questions, selects, selects.indexOf(event.target)));
  answer(questions, selects, 0);
}

// There are a hundred plots, so each is drawn when it first comes near the screen.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      draw(target, JSON.parse(target.dataset.plot));
    }
  },
  { rootMargin: "1500px" },
);
document.querySelectorAll(".plot").forEach((element) => watcher.observe(element));
