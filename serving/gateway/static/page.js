// Class names and messages are untrusted: insert them only through textContent.

const RENDERERS = {}; // by task: the gateway appends the page.js of each task package
const getElement = (id) => document.getElementById(id);
let latestRequestId = 0; // responses can arrive out of order; only the latest is shown
let latestFile = null;

async function fetchJson(path, options = {}) {
  const token = getElement("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  getElement("token-form").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? "Invalid token." : "");
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function setStatus(text, isError = false) {
  getElement("status").textContent = text;
  getElement("status").classList.toggle("error", isError);
}

async function loadModelInfo() {
  const info = await fetchJson("v1/about");
  const kind = RENDERERS[info.task].modelKind;
  getElement("model-info").textContent =
    `Version ${info.version} · ${info.backbone} ${kind} · ${info.classes.length} classes`;
  return info;
}

function createBar(name, fraction, color) {
  const row = getElement("bar").content.cloneNode(true);
  row.querySelector(".name").textContent = name;
  row.querySelector(".percent").textContent = `${(fraction * 100).toFixed(1)}%`;
  const { style } = row.querySelector(".fill");
  style.width = `${fraction * 100}%`;
  if (color) style.background = `rgb(${color.join(" ")})`;
  return row;
}

function showPrediction(prediction, info) {
  const { heading, bars, download } = RENDERERS[info.task].render(prediction, info);
  getElement("heading").textContent = heading;
  getElement("bars").replaceChildren(...bars);
  getElement("input-preview").src = `data:image/png;base64,${prediction.seen}`;
  const { overlay } = prediction;
  if (overlay) getElement("overlay").src = `data:image/jpeg;base64,${overlay}`;
  if (download) getElement("download").href = `data:image/png;base64,${download}`;
  getElement("overlay").hidden = !overlay;
  getElement("download").hidden = !download;
  getElement("low-confidence").hidden = !prediction.unsure;
  getElement("out-of-distribution").hidden = !prediction.out_of_distribution;
  getElement("explain").hidden = Boolean(overlay);
  getElement("explain").disabled = false;
  getElement("result").hidden = false;
}

async function showHeatmap() {
  const [requestId, file] = [latestRequestId, latestFile];
  getElement("explain").disabled = true;
  setStatus(`Computing the heatmap of ${file.name}…`);
  try {
    const { label, overlay } = await fetchJson("v1/explain", { method: "POST", body: file });
    if (requestId !== latestRequestId) return;
    getElement("overlay").src = `data:image/jpeg;base64,${overlay}`;
    getElement("overlay").hidden = false;
    getElement("explain").hidden = true;
    setStatus(`${file.name}: masking the red regions lowers the score of ${label} the most`);
  } catch (error) {
    if (requestId !== latestRequestId) return;
    getElement("explain").disabled = false;
    setStatus(error.message || "Enter the token first.", true);
  }
}

async function predictFile(file) {
  if (!file) return;
  const requestId = ++latestRequestId;
  latestFile = file;
  getElement("result").hidden = true;
  setStatus(`Running inference on ${file.name}…`);
  try {
    const info = await loadModelInfo();
    const prediction = await fetchJson("v1/predict?pictures=true", { method: "POST", body: file });
    if (requestId !== latestRequestId) return;
    showPrediction(prediction, info);
    setStatus(`${file.name}: predicted by version ${prediction.version}`);
  } catch (error) {
    if (requestId === latestRequestId) setStatus(error.message || "Enter the token first.", true);
  }
}

function refreshModelInfo() {
  loadModelInfo().then(() => setStatus(""), (error) => setStatus(error.message, true));
}

getElement("file").addEventListener("change", ({ target }) => {
  predictFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
getElement("explain").addEventListener("click", showHeatmap);
getElement("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  refreshModelInfo();
});
document.addEventListener("paste", (event) => predictFile(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    getElement("drop-zone").classList.toggle("dragover", type === "dragover");
    if (type === "drop") predictFile(event.dataTransfer.files[0]);
  });
}
refreshModelInfo();
