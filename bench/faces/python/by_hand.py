"""Faces in a photo, with OpenCV and tritonclient. Any number of threads may share one Analyser."""

import io
import threading

import cv2
import numpy as np
import tritonclient.grpc as triton
from PIL import Image

SIDE = 640
CROP = 112
MIN_SCORE = 0.7
MAX_IOU = 0.3
# Crops may enlarge the pixels by a quarter, as Tensorlane's do.
MIN_DETAIL = 0.8
# The least that the first decode keeps of the longer side, so that it serves most crops too.
PREVIEW = 2 * SIDE
DECODES = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2, 1: cv2.IMREAD_COLOR}
# Points are complex numbers, so that a similarity is a product and a sum.
TEMPLATE = np.array([38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j])

# Each photo has a thread already.
cv2.setNumThreads(0)


class Analyser:
    def __init__(self, address):
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
        self.client = triton.InferenceServerClient(address, channel_args=options)
        self.own = threading.local()

    def __call__(self, photo, embeddings):
        size = Image.open(io.BytesIO(photo)).size
        reduction = next(n for n in DECODES if n == 1 or max(size) / n >= PREVIEW)
        image = decode(photo, reduction)
        height, width = sorted(size, reverse=image.shape[0] > image.shape[1])
        tensor, content = self.letterbox(image)
        boxes, scores, landmarks = locate(self.infer("yunet", "input", tensor), np.divide((width, height), content))

        turns, shifts = fit(landmarks)
        needed = MIN_DETAIL * min(1, np.abs(turns).max(initial=0))
        if needed * reduction > 1:
            reduction = next(n for n in DECODES if needed * n <= 1)
            image = decode(photo, reduction)

        faces = []
        for box, score, points, turn, shift in zip(boxes.tolist(), scores.tolist(), landmarks.tolist(), turns, shifts):
            embedding = self.infer("sface", "data", crop(image, reduction, turn, shift)).as_numpy("fc1")[0]
            embedding = embedding / np.linalg.norm(embedding)
            face = {"box": dict(zip(("x", "y", "width", "height"), box)), "score": score, "landmarks": points}
            faces.append({**face, "embedding": embedding.tolist()} if embeddings else face)
        return {"width": width, "height": height, "faces": faces}

    def infer(self, model, name, tensor):
        return self.client.infer(model, [triton.InferInput(name, tensor.shape, "FP32").set_data_from_numpy(tensor)])

    def letterbox(self, image):
        scale = SIDE / max(image.shape)
        if scale < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
        height, width, _ = image.shape
        if not hasattr(self.own, "tensor"):
            self.own.tensor = np.empty((1, 3, SIDE, SIDE), np.float32)
        tensor = self.own.tensor
        for channel, plane in enumerate(cv2.split(image)):
            tensor[0, channel, :height, :width] = plane
        tensor[0, :, :height, width:] = 0
        tensor[0, :, height:] = 0
        return tensor, (width, height)


def decode(photo, reduction):
    return cv2.imdecode(np.frombuffer(photo, np.uint8), DECODES[reduction])


def locate(reply, scale):
    """Boxes, scores and landmarks in the photo's pixels, best first."""
    levels = []
    for stride in (8, 16, 32):
        cls, obj, bbox, kps = (reply.as_numpy(f"{name}_{stride}")[0] for name in ("cls", "obj", "bbox", "kps"))
        squares = cls[:, 0] * obj[:, 0]
        cells = np.flatnonzero(squares >= MIN_SCORE**2)
        origins = np.stack(np.divmod(cells, SIDE // stride)[::-1], 1)
        unit = stride * scale
        sizes = np.exp(bbox[cells, 2:]) * unit
        boxes = np.hstack([(origins + bbox[cells, :2]) * unit - sizes / 2, sizes])
        levels.append((boxes, np.sqrt(squares[cells]), (origins[:, None] + kps[cells].reshape(-1, 5, 2)) * unit))
    boxes, scores, landmarks = map(np.concatenate, zip(*levels))
    kept = list(cv2.dnn.NMSBoxes(boxes, scores, 0, MAX_IOU))
    return boxes[kept], scores[kept], landmarks[kept]


def fit(landmarks):
    """For each face, the least-squares similarity from the photo to the template."""
    points = landmarks @ [1, 1j]
    centres = points.mean(1)
    spread = points - centres[:, None]
    turns = spread.conj() @ TEMPLATE / (np.abs(spread) ** 2).sum(1)
    return turns, TEMPLATE.mean() - turns * centres


def crop(image, reduction, turn, shift):
    # A reduced pixel's centre is the middle of the block that it stands for.
    shift += turn * (1 + 1j) * (reduction - 1) / 2
    turn *= reduction
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    aligned = cv2.warpAffine(image, matrix, (CROP, CROP))
    return aligned.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
