const HOVER_RADIUS_PIXELS = 12;
const TOOLTIP_OFFSET_PIXELS = 14;
const MISSING_VALUE = "-";
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const EXCERPT_LINE_HEIGHT_PIXELS = 16;
const EXCERPT_CHARACTER_PIXELS = 7.3;

const tooltipData = JSON.parse(document.getElementById("tooltip-data").textContent);
const tooltip = document.getElementById("tooltip");
const pairSelect = document.getElementById("pair");

function cloneTemplate(templateId) {
  return document.getElementById(templateId).content.cloneNode(true);
}

function showSelectedExplanation() {
  const explanation = cloneTemplate(`pair-${pairSelect.value}`);
  for (const placeholder of explanation.querySelectorAll("[data-example]")) {
    placeholder.append(cloneTemplate(`example-${placeholder.dataset.example}`));
  }
  document.getElementById("explanation").replaceChildren(explanation);
}

function saveBlob(blob, fileName) {
  const link = document.createElement("a");
  link.download = fileName;
  link.href = URL.createObjectURL(blob);
  link.click();
}

async function saveCompressedFile(link) {
  const bytes = Uint8Array.from(atob(link.dataset.gzip), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  saveBlob(await new Response(stream).blob(), link.download);
}

function createSvgElement(name, attributes, text = "") {
  const element = document.createElementNS(SVG_NAMESPACE, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function convertExcerptToSvg(excerpt) {
  const lines = [...excerpt.children];
  // A character from U+1100 on may take two cells of a monospace font.
  const countCells = (line) => line.textContent.replace(/[\u1100-\uffff]/g, "  ").length;
  const svg = createSvgElement("svg", {
    width: Math.ceil(EXCERPT_CHARACTER_PIXELS * Math.max(1, ...lines.map(countCells))),
    height: EXCERPT_LINE_HEIGHT_PIXELS * (lines.length + 0.5),
    "font-family": "monospace",
    "font-size": 12,
  });
  lines.forEach((line, index) => {
    const text = createSvgElement("text", { y: EXCERPT_LINE_HEIGHT_PIXELS * (index + 1) });
    text.setAttributeNS("http://www.w3.org/XML/1998/namespace", "xml:space", "preserve");
    for (const part of line.childNodes) {
      const fill = getComputedStyle(part.nodeName === "MARK" ? part : line).color;
      text.append(createSvgElement("tspan", { fill }, part.textContent));
    }
    svg.append(text);
  });
  return svg;
}

function saveExample(button) {
  const example = button.closest("[data-example]");
  const svg = example.querySelector("svg") ?? convertExcerptToSvg(example.querySelector("pre"));
  const content = new XMLSerializer().serializeToString(svg);
  saveBlob(new Blob([content], { type: "image/svg+xml" }), button.dataset.save);
}

// `hitTest(x, y, rect)` takes fractions of the figure's size, measured from its bottom left corner.
// It returns the tooltip's `text` and an optional `pairKey`, or null if nothing is at that point.
function attachTooltip(figureId, hitTest) {
  const figure = document.querySelector(`#${figureId} > svg`);
  const findTarget = (event) => {
    const rect = figure.getBoundingClientRect();
    const x = (event.clientX - rect.left) / rect.width;
    const y = (rect.bottom - event.clientY) / rect.height;
    return hitTest(x, y, rect);
  };
  figure.addEventListener("mousemove", (event) => {
    const target = findTarget(event);
    tooltip.hidden = !target;
    if (!target) return;
    tooltip.textContent = target.text;
    const maxLeft = innerWidth - tooltip.offsetWidth - 20;
    const maxTop = innerHeight - tooltip.offsetHeight - 8;
    tooltip.style.left = `${Math.min(event.clientX + TOOLTIP_OFFSET_PIXELS, maxLeft)}px`;
    tooltip.style.top = `${Math.min(event.clientY + TOOLTIP_OFFSET_PIXELS, maxTop)}px`;
  });
  figure.addEventListener("mouseleave", () => {
    tooltip.hidden = true;
  });
  figure.addEventListener("click", (event) => {
    const pairKey = findTarget(event)?.pairKey;
    if (!document.getElementById(`pair-${pairKey}`)) return;
    pairSelect.value = pairKey;
    showSelectedExplanation();
    document.getElementById("explanation-heading").scrollIntoView();
  });
}

function findHeatMapCell({ bounds, setIndices, pairs }, x, y) {
  const [left, bottom, width, height] = bounds;
  const rowSet = setIndices[Math.floor((1 - (y - bottom) / height) * setIndices.length)];
  const columnSet = setIndices[Math.floor(((x - left) / width) * setIndices.length)];
  const pairKey = [`${rowSet}-${columnSet}`, `${columnSet}-${rowSet}`].find((key) => key in pairs);
  if (!pairKey) return null;
  const [divergence, interval, jensenShannon, distance, pValue] = pairs[pairKey];
  const isTested = pValue !== MISSING_VALUE;
  const lines = [
    `${tooltipData.labels[rowSet]} and ${tooltipData.labels[columnSet]}`,
    `divergence ${divergence} (${isTested ? interval : "no interval"})`,
    `Jensen-Shannon ${jensenShannon} bits, transport cost ${distance}`,
    isTested ? `adjusted p ${pValue}` : "no p-value: too few documents",
  ];
  return { pairKey, text: lines.join("\n") };
}

function findNearestMapPoint(x, y, rect) {
  let target = null;
  let minDistance = HOVER_RADIUS_PIXELS;
  for (const [pointX, pointY, setIndex, treeText] of tooltipData.points) {
    const distance = Math.hypot((pointX - x) * rect.width, (pointY - y) * rect.height);
    if (distance < minDistance) {
      minDistance = distance;
      target = { text: `${tooltipData.labels[setIndex]}\n${treeText}` };
    }
  }
  return target;
}

for (const [figureId, heatMap] of Object.entries(tooltipData.heatMaps)) {
  attachTooltip(figureId, (x, y) => findHeatMapCell(heatMap, x, y));
}
attachTooltip("map", findNearestMapPoint);
document.addEventListener("click", (event) => {
  if (event.target.matches("[data-save]")) saveExample(event.target);
  if (event.target.matches("[data-gzip]")) {
    event.preventDefault();
    saveCompressedFile(event.target);
  }
});
pairSelect.addEventListener("change", showSelectedExplanation);
showSelectedExplanation();
