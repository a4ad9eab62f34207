// Keys for the review page's form, which also works without them.
const form = document.querySelector("#labels");
const rows = [...form.querySelectorAll("fieldset")];
const save = form.querySelector("button");
const isText = (control) => control.matches("[type=text], textarea");

// Focus a row, or the box that it begins with. After the last row comes the button.
function go(place) {
  const row = rows[Math.max(place, 0)];
  if (!row) return save.focus();
  const first = row.querySelector("input, textarea");
  (isText(first) ? first : row).focus({ preventScroll: true });
  const item = row.closest(".item");
  const fits = item.offsetHeight < innerHeight;
  (fits ? item : row).scrollIntoView({ block: "nearest" });
}

function choose(row, control) {
  const box = row.querySelector("[type=text], textarea, [type=checkbox]");
  control.click();
  if (control.type === "checkbox") return;
  if (control.value !== "wrong" || !box) return go(rows.indexOf(row) + 1);
  if (isText(box)) box.focus(); // for the truth
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const row = target.closest("fieldset");
  const place = rows.indexOf(row);
  if (event.isComposing) return;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    form.requestSubmit();
  } else if (event.ctrlKey || event.metaKey || event.altKey) {
    return;
  } else if (key === "Escape" && row) {
    row.focus();
  } else if (key === "Enter" && row && !target.matches("textarea")) {
    const boxes = [...row.querySelectorAll("[type=text]")];
    const next = isText(target) && boxes[boxes.indexOf(target) + 1];
    if (next) next.focus();
    else if (!event.repeat) go(place + 1);
  } else if (isText(target)) {
    return;
  } else if (key === "j") {
    go(target === save ? rows.length : place + 1);
  } else if (key === "k") {
    go(target === save ? rows.length - 1 : place - 1);
  } else {
    const controls = row ? [...row.querySelectorAll("[data-key]")] : [];
    const control = controls.find((each) => each.dataset.key === key.toLowerCase());
    if (!control) return;
    if (!event.repeat) choose(row, control); // a key held down must not label item after item
  }
  event.preventDefault();
});

// An entry and the choice to leave its item out undo each other.
form.addEventListener("input", ({ target }) => {
  const row = target.closest("fieldset");
  if (!row) return;
  if (target.type !== "radio") {
    row.querySelector("[value=out][type=radio]").checked = false;
  } else if (target.value === "out") {
    for (const box of row.querySelectorAll("[type=text], textarea")) box.value = "";
    for (const box of row.querySelectorAll("[type=checkbox]")) box.checked = false;
  }
});

// The browser knows the server's address, whatever a proxy has told the server.
// One that a shell would read as more than a word is passed over.
if (/^https?:\/\/[\w.:-]+$/.test(location.origin)) {
  for (const origin of document.querySelectorAll(".origin")) origin.textContent = location.origin;
}

if (rows.length && !matchMedia("(pointer: coarse)").matches) {
  const first = rows[0].querySelector("input, textarea");
  (isText(first) ? first : rows[0]).focus({ preventScroll: true });
}
form.classList.add("has-keys");
