RENDERERS.segment = {
  modelKind: "segmenter",
  render(prediction, modelInfo) {
    const colors = [[140, 148, 164], ...modelInfo.colours.slice(1)]; // overlays omit class 0
    const bars = Object.entries(prediction.shares)
      .filter(([, fraction]) => fraction > 0)
      .sort((a, b) => b[1] - a[1])
      .map(([name, fraction]) => createBar(name, fraction, colors[modelInfo.classes.indexOf(name)]));
    return { heading: "Mask", bars, download: prediction.mask };
  },
};
