// The flame graph. Frames are [depth, left edge, width, calls, name], and the first is the whole.
if (byId("flame-data")) {
  const { byTime, frames } = JSON.parse(byId("flame-data").textContent);
  const ROW = 20, NARROWEST = 0.001;
  const hue = (name) => [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % 42;

  function zoom([zoomDepth, zoomLeft, zoomWidth]) {
    const boxes = document.createDocumentFragment(), middle = zoomLeft + zoomWidth / 2;
    let deepest = 0;
    for (const frame of frames) {
      const [depth, left, width, calls, name] = frame, isCaller = depth < zoomDepth;
      const shown = isCaller
        ? left <= middle && middle < left + width
        : Math.abs(left + width / 2 - middle) < zoomWidth / 2 && width >= zoomWidth * NARROWEST;
      if (!shown) continue;
      const box = boxes.appendChild(element("button", name));
      const share = `${((100 * width) / frames[0][2]).toFixed(1)}%`;
      box.dataset.tip = `${name} \u00b7 ${byTime ? `${humanSeconds(width)}, ` : ""}${share} \u00b7 calls: ${grouped(calls)}`;
      box.classList.toggle("caller", isCaller);
      box.style.top = `${depth * ROW}px`;
      box.style.left = `${isCaller ? 0 : (100 * (left - zoomLeft)) / zoomWidth}%`;
      box.style.width = `${isCaller ? 100 : (100 * width) / zoomWidth}%`;
      box.style.setProperty("--hue", 8 + hue(name));
      box.addEventListener("click", () => zoom(frame));
      deepest = Math.max(deepest, depth);
    }
    byId("flame").style.height = `${(deepest + 1) * ROW}px`;
    byId("flame").replaceChildren(boxes);
  }

  zoom(frames[0]);
}
