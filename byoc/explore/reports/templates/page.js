"use strict";

// Figures sort largest first, text from A. What was not measured stays last either way.
function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric && heading.cellIndex > 0;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const body = heading.closest("table").tBodies[0];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: numeric ? cell.dataset.value : cell.textContent };
  });
  keyed.sort(({ key: a }, { key: b }) => {
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return (numeric ? a - b : collator.compare(a, b)) * (descending ? -1 : 1);
  });
  for (const { row } of keyed) body.append(row);
  heading.closest(".scroll").scrollTop = 0;
}

for (const heading of document.querySelectorAll("[data-sortable] th")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortBy(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(heading));
}

const [clock, latency] = ["clock", "latency"].map((id) => document.getElementById(id));
function showLatency() {
  const ms = latency.dataset.cycles / clock.valueAsNumber / 1000;
  const shown = ms >= 1000 ? Math.round(ms).toLocaleString("en") : ms.toPrecision(3);
  latency.textContent = ms > 0 && Number.isFinite(ms) ? shown : "-";
}
if (latency) {
  clock.addEventListener("input", showLatency);
  // After Back, a browser may put an earlier value in the field, with no event.
  window.addEventListener("pageshow", showLatency);
}
