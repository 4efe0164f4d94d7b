// Names of classes and files reach the page through textContent and fillText only, never as HTML.

const LONG_SIDE = 1400; // of the canvas: twice its size on the page, for sharp text
const FONT_SIZE = 24;
const GOLDEN_RATIO = 0.618034;

const element = (id) => document.getElementById(id);
const model = await (await fetch("health")).json();
let currentFile, currentRequest;

function say(text, isError = false) {
  element("status").textContent = text;
  element("status").classList.toggle("error", isError);
}

async function detect(file) {
  if (!file) return;
  currentFile = file;
  currentRequest?.abort();
  const { signal } = (currentRequest = new AbortController());
  say(`Detecting in ${file.name}`);
  try {
    const row = await post(file, signal);
    // A browser cannot decode every format that the server can, such as TIFF.
    const bitmap = await createImageBitmap(file).catch(() => null);
    signal.throwIfAborted();
    draw(row, bitmap);
    list(row.detections);
    element("result").hidden = false;
    say(`${file.name}: ${summarise(row.detections)}`);
  } catch (error) {
    if (signal.aborted) return;
    element("result").hidden = true;
    say(error.message, true);
  }
}

async function post(file, signal) {
  if (file.size > model.max_bytes) {
    throw new Error(`${file.name}: it is over the limit of ${model.max_bytes / 1e6} MB`);
  }
  const body = new FormData();
  body.append("image", file);
  body.append("min_score", element("min-score").value);
  const response = await fetch("predict", { method: "POST", body, signal });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(detail);
}

function summarise(detections) {
  const counts = new Map();
  for (const { class: name } of detections) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, count]) => `${count} ${name}`).join(", ") || "nothing";
}

function list(detections) {
  element("rows").replaceChildren();
  for (const { class: name, score, box } of detections) {
    const row = element("rows").insertRow();
    for (const text of [name, score.toFixed(2), box.map(Math.round).join(", ")]) {
      row.insertCell().textContent = text;
    }
  }
}

function draw({ width, height, detections }, bitmap) {
  const canvas = element("picture");
  const scale = LONG_SIDE / Math.max(width, height);
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  const context = canvas.getContext("2d");
  context.fillStyle = "#4a5568";
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (bitmap) context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);

  context.font = `${FONT_SIZE}px system-ui, sans-serif`;
  context.textBaseline = "middle";
  context.lineWidth = 4;
  for (const { class: name, score, box } of [...detections].reverse()) {
    const [x1, y1, x2, y2] = box.map((x) => x * scale);
    context.strokeStyle = context.fillStyle = colourOf(name);
    context.strokeRect(x1, y1, x2 - x1, y2 - y1);

    const text = `${name} ${score.toFixed(2)}`;
    const [textWidth, textHeight] = [context.measureText(text).width + 12, FONT_SIZE * 1.3];
    const left = Math.max(Math.min(x1, canvas.width - textWidth), 0);
    const top = Math.max(y1 - textHeight, 0);
    context.fillRect(left, top, textWidth, textHeight);
    context.fillStyle = "black";
    context.fillText(text, left + 6, top + textHeight / 2);
  }
}

// The colour that `roikit predict --out` gives the class.
function colourOf(name) {
  return `hwb(${0.14 + model.classes.indexOf(name) * GOLDEN_RATIO}turn 38% 0%)`;
}

element("file").addEventListener("change", ({ target }) => {
  detect(target.files[0]);
  target.value = ""; // so that choosing the same file again counts as a change
});
element("min-score").addEventListener("change", () => detect(currentFile));
document.addEventListener("paste", (event) => detect(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  detect(event.dataTransfer.files[0]);
});
element("min-score").value = model.min_score;
element("classes").textContent = `This model finds: ${model.classes.join(", ")}`;
