"""A Triton model that runs the real one once, on the input saved beside it, and gives that answer ever after."""

import json
import os

import numpy as np
import onnxruntime as ort
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        folder = triton.get_model_dir()
        session = ort.InferenceSession(os.path.join(folder, "real.onnx"), providers=["CPUExecutionProvider"])
        [source] = session.get_inputs()
        data = np.fromfile(os.path.join(folder, "input.bin"), np.float32).reshape(1, *source.shape[1:])
        names = [output["name"] for output in config["output"]]
        self.recorded = list(zip(names, session.run(names, {source.name: data})))

    def execute(self, requests):
        return [self.answer(request.inputs()[0].shape()[0]) for request in requests]

    def answer(self, rows):
        return triton.InferenceResponse(
            [triton.Tensor(name, row if rows == 1 else row.repeat(rows, 0)) for name, row in self.recorded]
        )
