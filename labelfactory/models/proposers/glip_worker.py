"""Runs in GLIP's environment: `python glip_worker.py MODEL WEIGHTS DEVICE`.

Prints `{}` when ready, then answers each line `{"png": base64, "phrases": [...]}` with a line
`{"boxes": [xyxy], "scores": [...], "phrases": [index]}`. It imports nothing from labelfactory, and suits Python 3.8.
With no arguments, it only imports what it needs, prints `{}` and exits.
"""

import base64
import json
import os
import sys
from typing import Any


def require_filled(network: Any, checkpoint: Any) -> None:
    """mmdet only logs that weights are missing, and runs with random ones."""
    if checkpoint is None:
        sys.exit("The model has no checkpoint, so its answers would be random. Set `proposer.weights` in the recipe.")
    weights = checkpoint.get("state_dict", checkpoint)
    for name, wanted in network.named_parameters():
        found = weights.get(name, weights.get(f"module.{name}"))
        if found is None or found.shape != wanted.shape:
            sys.exit(f"The weight {name} is missing or of the wrong shape. Check `proposer.weights` in the recipe.")


def serve(arguments: "list[str]") -> None:
    # mmdet logs to standard output, so replies get a private copy of it.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    import cv2
    import numpy as np
    from mmdet.apis import DetInferencer

    if not arguments:
        print("{}", file=replies)
        return
    model, weights, device = arguments

    class Inferencer(DetInferencer):  # type: ignore[misc]
        def _load_weights_to_model(self, model: Any, checkpoint: Any, cfg: Any) -> None:
            require_filled(model, checkpoint)
            super()._load_weights_to_model(model, checkpoint, cfg)

    inferencer = Inferencer(model=model, weights=weights or None, device=device, show_progress=False)
    print("{}", file=replies)
    for line in sys.stdin:
        request = json.loads(line)
        bgr = cv2.imdecode(np.frombuffer(base64.b64decode(request["png"]), np.uint8), cv2.IMREAD_COLOR)
        # Without custom entities, mmdet picks noun phrases itself and downloads data to do so.
        found = inferencer(bgr, texts=". ".join(request["phrases"]), custom_entities=True)["predictions"][0]
        print(
            json.dumps({"boxes": found["bboxes"], "scores": found["scores"], "phrases": found["labels"]}), file=replies
        )


if __name__ == "__main__":
    serve(sys.argv[1:])
