// The table of cells. Data only ever enters the page as text nodes, never as HTML.
const section = document.getElementById("cells");
const body = section.querySelector("tbody");
const filters = document.getElementById("filters");
const more = document.getElementById("more");
const data = JSON.parse(document.getElementById("data").textContent);
const cells = data.rows.map((row) => Object.fromEntries(data.columns.map((c, i) => [c, row[i]])));
const marks = new Map(
  [...document.getElementById("marks").content.children].map((m) => [m.lastChild.data, m]),
);

// Rows laid out at a time: the full suite fits, and sorting 5,000 cells stays quick.
const PAGE = 1000;
const view = { key: null, direction: 1, shown: PAGE };

const number = (x) => (x >= 1000 ? x.toFixed(0) : x.toPrecision(3));
const percent = (x) => [x.toFixed(0) + "%"];
const bytes = (x) => x.toLocaleString("en") + " bytes";
const distinct = (key) => [...new Set(cells.map((cell) => cell[key]))].filter((v) => v !== null);
const collator = new Intl.Collator("en", { numeric: true });
const order = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function speedup(value, cell) {
  if (cell.backend === cell.baseline) return [element("small", {}, "baseline")];
  const bounds = [cell.speedup_low, cell.speedup_high];
  if (bounds.includes(null)) return [number(value) + "×"];
  return [number(value) + "× ", element("small", {}, bounds.map(number).join("–"))];
}

const badge = (word) => element("span", { className: "badge " + word }, word);
const status = (value, cell) => [
  badge(value),
  cell.flags ? badge("flagged") : "",
  value === "ok" && cell.checked === false ? badge("unchecked") : "",
];

const columns = [
  { key: "benchmark", title: "case" },
  { key: "dtype" },
  { key: "device" },
  { key: "threads", numeric: true, unit: "thr.", show: (x) => [x] },
  { key: "setting", title: "from" },
  { key: "backend", show: (name) => [marks.get(name).cloneNode(true)] },
  { key: "median_ms", title: "median ms", numeric: true, unit: "ms" },
  { key: "speedup", title: "speed-up", numeric: true, show: speedup },
  { key: "verdict", show: (word) => [badge(word)] },
  { key: "gb_per_s", title: "GB/s", numeric: true, unit: "GB/s" },
  { key: "pct_of_limit", title: "of limit", numeric: true, unit: "of limit", show: percent },
  { key: "launch_us", title: "launch µs", numeric: true, unit: "µs launch" },
  { key: "status", show: status },
].filter(({ key }) => distinct(key).some((value) => value !== ""));

const facts = [
  ["cause", "detail"],
  ["flags", "flags"],
  ["op", "op"],
  ["shape", "shape"],
  ["calls", "calls"],
  ["operands", "operands"],
  ["must move", "bytes", bytes],
  ["naive count", "naive_bytes", bytes],
  ["unfused count", "unfused_bytes", bytes],
  ["temporaries", "temp_bytes", bytes],
  ["without reuse", "temp_bytes_no_reuse", bytes],
  ["IQR", "iqr_ms", (x) => number(x) + " ms"],
  ["limit", "limit_ms", (x) => number(x) + " ms"],
  ["compile time", "compile_ms", (x) => number(x) + " ms"],
  ["cache", "cache"],
  ["rounds", "rounds"],
  ["machine", "machine"],
  ["samples", "samples", samples],
  ["rerun", "rerun", (command) => element("code", {}, command)],
];

function samples(times, cell) {
  const [low, high] = [Math.min(...times), Math.max(...times)];
  const strip = element("div", { className: "strip" });
  strip.style.color = marks.get(cell.backend).firstChild.style.color;
  for (const time of times) {
    const dot = strip.appendChild(element("i"));
    dot.style.left = (high > low ? (100 * (time - low)) / (high - low) : 50) + "%";
  }
  const share = times.length < cell.sample_count ? `${times.length} of ${cell.sample_count}, ` : "";
  const listed = element("small", {}, `${share}in ms, in order: ${times.join(" ")}`);
  return element("div", {}, `${low} to ${high} ms`, strip, listed);
}

function details(cell) {
  const entries = facts
    .filter(([, key]) => cell[key] !== null)
    .flatMap(([title, key, show = String]) => [
      element("dt", {}, title),
      element("dd", { className: key }, show(cell[key], cell)),
    ]);
  const holder = element("td", { colSpan: columns.length }, element("dl", {}, ...entries));
  return element("tr", { className: "opened" }, holder);
}

function row(cell) {
  const fields = columns.map(({ key, numeric, unit, show = (x) => [numeric ? number(x) : x] }) => {
    const content = cell[key] === null ? [] : show(cell[key], cell);
    const field = element("td", { className: key + (numeric ? " numeric" : "") }, ...content);
    if (unit) field.dataset.unit = unit;
    return field;
  });
  const line = element("tr", { className: "cell", tabIndex: 0, ariaExpanded: "false" }, ...fields);
  line.onclick = () => {
    const open = line.ariaExpanded === "true";
    if (open) line.nextElementSibling.remove();
    else line.after(details(cell));
    line.ariaExpanded = String(!open);
  };
  line.onkeydown = (event) => event.key === "Enter" && line.click();
  return line;
}

function matching() {
  const words = filters.querySelector("input").value.toLowerCase().split(/\s+/);
  const chosen = [...filters.querySelectorAll("select")].filter((select) => select.value);
  const searched = ["benchmark", "shape", "op", "dtype", "backend", "status", "detail", "flags"];
  return cells.filter((cell) => {
    const text = searched.map((key) => cell[key]).join(" ").toLowerCase();
    return (
      chosen.every((select) => String(cell[select.name]) === select.value) &&
      words.every((word) => text.includes(word))
    );
  });
}

function draw(shown = PAGE) {
  const { key, direction } = Object.assign(view, { shown });
  const found = matching();
  // Cells with no value stay last in both directions.
  const absent = (cell) => cell[key] === null;
  const compare = (a, b) =>
    absent(a) || absent(b) ? absent(a) - absent(b) : direction * order(a[key], b[key]);
  if (key) found.sort(compare);
  body.replaceChildren(...found.slice(0, shown).map(row));
  more.hidden = found.length <= shown;
  const first = more.hidden ? "" : `The first ${shown} of `;
  document.getElementById("count").value = `${first}${found.length} matching, of ${cells.length}.`;
}

for (const { key, title = key, numeric } of columns) {
  const button = element("button", { name: key }, title);
  const heading = element("th", { className: numeric ? "numeric" : "" }, button);
  section.querySelector("thead tr").append(heading);
  button.onclick = () => {
    view.direction = view.key === key ? -view.direction : 1;
    view.key = key;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = view.direction > 0 ? "ascending" : "descending";
    draw();
  };
}
for (const key of ["op", "dtype", "device", "threads", "backend", "verdict", "status", "setting"]) {
  const values = distinct(key).filter((value) => value !== "").sort(order);
  if (!values.length) continue;
  const options = [new Option("all", ""), ...values.map((value) => new Option(value, value))];
  const select = element("select", { name: key }, ...options);
  filters.append(element("label", {}, key === "setting" ? "from" : key, select));
}
filters.oninput = () => draw();
more.onclick = () => draw(view.shown + PAGE);
draw();
