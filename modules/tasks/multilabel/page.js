RENDERERS.multilabel = {
  modelKind: "multi-label classifier",
  render({ labels, probabilities }) {
    const MAX_ABSENT_BARS = 5;
    const ABSENT_COLOR = [160, 166, 176];
    const absent = Object.keys(probabilities)
      .filter((name) => !labels.includes(name))
      .sort((first, second) => probabilities[second] - probabilities[first]);
    const bars = [
      ...labels.map((name) => createBar(name, probabilities[name])),
      ...absent
        .slice(0, MAX_ABSENT_BARS)
        .map((name) => createBar(name, probabilities[name], ABSENT_COLOR)),
    ];
    return { heading: labels.join(", ") || "No label", bars };
  },
};
