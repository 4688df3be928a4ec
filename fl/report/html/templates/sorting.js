// A heading's button sorts its table by that column: down first, then up. Gaps always come last.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of table.querySelectorAll("[aria-sort]")) other.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const value = (row) => Number(row.querySelectorAll("td")[button.value].dataset.value);
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0);
    table.tBodies[0].append(...rows);
  });
}
