RENDERERS.anomaly = {
  modelKind: "anomaly detector",
  render({ anomalous, score, threshold }) {
    const bars = [
      createBar("score", score, anomalous ? [220, 50, 60] : [40, 160, 90]),
      createBar("threshold", threshold, [140, 148, 164]),
    ];
    return { heading: anomalous ? "Anomalous" : "Good", bars };
  },
};
