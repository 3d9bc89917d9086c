"""Serve DINOv2-small with LitServe and batching."""

import litserve
from timm_predictor import MAX_BATCH_SIZE, TimmPredictor, parse_options


class LitClassifier(litserve.LitAPI):
    def __init__(self, options):
        super().__init__(max_batch_size=MAX_BATCH_SIZE, batch_timeout=0.005)
        self.options = options

    def setup(self, device):
        self.predictor = TimmPredictor(self.options)

    def decode_request(self, request):
        return self.predictor.preprocess_image(request["image"].file)

    def batch(self, inputs):
        return inputs

    def predict(self, images):
        return self.predictor.predict_batch(images)


if __name__ == "__main__":
    options = parse_options()
    server = litserve.LitServer(
        LitClassifier(options), accelerator="cpu", workers_per_device=options.workers, timeout=False
    )
    server.run("127.0.0.1", options.port, log_level="warning", generate_client_file=False)
