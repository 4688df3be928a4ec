const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// A heading's button sorts its table by that column: down first, then up. Gaps come last.
// A tbody moves as one, those with the same first label stay together, and summaries stay below.
for (const button of all("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of all("[aria-sort]", table)) other.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const value = (body) => Number(all("td", body.rows[0])[button.value].dataset.value);
    const bodies = all("tbody:not(.summary)", table);
    bodies.sort((a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0);
    const groups = bodies.map((body) => body.dataset.group);
    bodies.sort((a, b) => groups.indexOf(a.dataset.group) - groups.indexOf(b.dataset.group));
    table.tHead.after(...bodies);
  });
}

// A table that fits the page's width needs no scrolling box. Its headings then follow the window.
function fit() {
  const room = document.querySelector("main").clientWidth;
  const fitting = all(".wide").map((box) => [box, box.firstElementChild.offsetWidth <= room]);
  for (const [box, fits] of fitting) box.classList.toggle("fits", fits);
}
for (const type of ["pageshow", "resize", "toggle"]) addEventListener(type, fit, true);

// The browser closes a modal dialog on Escape, and then gives the focus back to its entry.
for (const button of all("button[data-opens]")) {
  button.addEventListener("click", () => document.getElementById(button.dataset.opens).showModal());
}
for (const dialog of all("dialog")) {
  dialog.addEventListener("click", (event) => {
    if (event.target === dialog || event.target.closest("a, .close")) dialog.close();
  });
}

// Only the curves of the ticked defenses are drawn. A reload may restore other ticks.
for (const curves of all(".curves")) {
  const draw = () => {
    for (const box of all("input", curves)) {
      for (const line of all(`.charts .s${box.value}`, curves)) {
        line.classList.toggle("off", !box.checked);
      }
    }
  };
  curves.addEventListener("change", draw);
  addEventListener("pageshow", draw);
}

// Folded parts are printed too.
addEventListener("beforeprint", () => {
  const folded = all("details:not([open])");
  for (const part of folded) part.open = true;
  addEventListener("afterprint", () => folded.forEach((part) => (part.open = false)), { once: true });
});
