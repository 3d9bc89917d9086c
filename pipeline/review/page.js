"use strict";
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
// By image id: the new parts of the annotation, or null to exclude the image.
const decisions = loadDecisions();
let index = Math.max(data.items.findIndex((item) => !(item.id in decisions)), 0);

const isSamePart = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const hasPart = (parts, part) => parts.some((each) => isSamePart(each, part));
const getParts = (item) => decisions[item.id] ?? item.old;
const listSuggestions = (item) => item.edits.filter((edit) => edit.is_suggested !== false);
const isApplied = (parts, edit) => (edit.add ? hasPart(parts, edit.add) : !hasPart(parts, edit.remove));
const isUnchanged = (item, parts) =>
  parts.length === item.old.length && parts.every((part) => hasPart(item.old, part));

function loadDecisions() {
  try {
    return JSON.parse(localStorage.getItem(data.storageKey)) ?? {};
  } catch {
    return {}; // storage is blocked
  }
}

function saveDecision(item, parts, advances) {
  if (parts === undefined) delete decisions[item.id];
  else decisions[item.id] = parts;
  if (advances) moveBy(1);
  try {
    localStorage.setItem(data.storageKey, JSON.stringify(decisions));
  } catch {
    window.onbeforeunload = (event) => event.preventDefault();
  }
}

function moveBy(step) {
  index = Math.min(Math.max(index + step, 0), data.items.length - 1);
}

function applyEdit(parts, { remove, add }) {
  const others = parts.filter((part) => !isSamePart(part, remove) && !isSamePart(part, add));
  return add ? [...others, add] : others;
}

function selectEdit(item, edit) {
  if (data.isExclusive) return saveDecision(item, [edit.add], true);
  const parts = getParts(item);
  const inverse = { remove: edit.add, add: edit.remove };
  saveDecision(item, applyEdit(parts, isApplied(parts, edit) ? inverse : edit), false);
}

function downloadCorrections() {
  const entries = data.items
    .filter((item) => item.id in decisions)
    .map(({ id, name, split, old }) => ({ id, name, split, old, new: decisions[id] }));
  const lines = [...data.earlier, ...entries].map((entry) => JSON.stringify(entry)).join(",\n");
  const text = `{"format": 1, "task": ${JSON.stringify(data.task)}, "corrections": [\n${lines}\n]}\n`;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = "corrections.json";
  link.click();
}

function describeDecision(item) {
  const parts = decisions[item.id];
  if (!parts) return parts === null ? "exclude" : "none";
  if (isUnchanged(item, parts)) return "keep";
  const applied = item.edits.filter((edit) => isApplied(parts, edit)).map((edit) => edit.text);
  return (data.classes.length ? parts.map((part) => part.label) : applied).join("; ") || "no label";
}

function createEditButton(item, edit, editIndex) {
  const [button, key] = ["button", "kbd"].map((tag) => document.createElement(tag));
  button.dataset.key = key.textContent = editIndex + 1;
  button.append(key, edit.text);
  button.setAttribute("aria-pressed", isApplied(getParts(item), edit));
  return button;
}

function renderItem() {
  const item = data.items[index];
  const decidedCount = data.items.filter((each) => each.id in decisions).length;
  const texts = {
    progress: `Image ${index + 1} of ${data.items.length}, ${decidedCount} decided`,
    name: item.name,
    details: `${item.kind.replaceAll("_", " ")} · ${item.split} · score ${item.score.toFixed(2)}`,
    label: item.label || "nothing",
    suggested: item.suggested,
    legend: data.legend,
    decision: describeDecision(item),
  };
  for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text;
  getElement("preview").src = `data:image/jpeg;base64,${item.preview ?? ""}`;
  getElement("accept").hidden = !listSuggestions(item).length;
  getElement("test-note").hidden = item.split !== "test";
  getElement("keep").setAttribute("aria-pressed", !!decisions[item.id] && isUnchanged(item, getParts(item)));
  getElement("exclude").setAttribute("aria-pressed", decisions[item.id] === null);
  getElement("edits").replaceChildren(...item.edits.map((edit, i) => createEditButton(item, edit, i)));
}

function handleKey(key) {
  const item = data.items[index];
  const suggestions = listSuggestions(item);
  if (key === "arrowright" || key === "arrowleft") moveBy(key === "arrowright" ? 1 : -1);
  else if (key === "a" && suggestions.length) saveDecision(item, suggestions.reduce(applyEdit, item.old), true);
  else if (key === "k") saveDecision(item, item.old, true);
  else if (key === "x") saveDecision(item, null, true);
  else if (key === "u") saveDecision(item, undefined, false);
  else if (key === "c") getElement("classes").focus();
  else if (key === "d") downloadCorrections();
  else if (item.edits[key - 1]) selectEdit(item, item.edits[key - 1]);
  else return false;
  renderItem();
  return true;
}

function initializeClassPicker() {
  const picker = getElement("classes");
  let isTyping = false; // typing changes the selection before the name is complete
  const applySelection = () => {
    const label = data.classes[picker.selectedIndex - 1];
    if (label !== undefined) selectEdit(data.items[index], { add: { label } });
    picker.selectedIndex = 0;
    picker.blur();
    renderItem();
  };
  for (const name of ["", ...data.classes]) picker.add(new Option(name));
  getElement("class-picker").hidden = !data.classes.length;
  picker.addEventListener("pointerdown", () => (isTyping = false));
  picker.addEventListener("change", () => isTyping || applySelection());
  picker.addEventListener("keydown", (event) => {
    event.stopPropagation();
    isTyping = true;
    if (event.key === "Escape") picker.selectedIndex = 0;
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    applySelection();
  });
}

if (data.items.length) {
  initializeClassPicker();
  renderItem();
  document.addEventListener("keydown", (event) => {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const isHeldDecision = event.repeat && !event.key.startsWith("Arrow");
    if (!hasModifier && !isHeldDecision && handleKey(event.key.toLowerCase())) event.preventDefault();
  });
  document.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (button) handleKey(button.dataset.key);
  });
} else {
  getElement("empty").hidden = false;
  for (const element of document.querySelectorAll("main, button")) element.hidden = true;
}
