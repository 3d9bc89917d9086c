RENDERERS.classify = {
  modelKind: "classifier",
  render(prediction) {
    const bars = prediction.labels.map((name, index) => createBar(name, prediction.scores[index]));
    return { heading: prediction.labels[0], bars };
  },
};
