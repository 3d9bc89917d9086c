"""`review`: the likely label errors of a run, and the unlabeled images to label next."""

from pixelrail.pipeline.review.label_errors import review_labels
from pixelrail.pipeline.review.result import Review
from pixelrail.pipeline.review.unlabeled import review_images

__all__ = ["Review", "review_images", "review_labels"]
