RENDERERS.detect = {
  modelKind: "detector",
  render({ labels, scores }, modelInfo) {
    const bars = [...new Set(labels)].map((name) => {
      const count = labels.filter((label) => label === name).length;
      const color = modelInfo.colours[modelInfo.classes.indexOf(name)];
      return createBar(`${name} (${count})`, scores[labels.indexOf(name)], color);
    });
    const heading = `${labels.length || "No"} object${labels.length === 1 ? "" : "s"}`;
    return { heading, bars };
  },
};
