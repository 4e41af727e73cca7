import { connect } from "../../wire/grpc-js/client.js";

/** A model as a function, on streams that are kept open and carry one call at a time. */
export function modelAt(address, modelName, name, shape) {
  const client = connect(address);
  const idle = [];

  function open() {
    const lane = {
      stream: client.modelStreamInfer(),
      input: new Float32Array(shape.reduce((a, b) => a * b)),
    };
    lane.stream.on("data", (reply) => lane.answer(reply));
    return lane;
  }

  /** `fill` writes the input into a reused buffer. */
  return async (fill) => {
    const lane = idle.pop() ?? open();
    fill(lane.input);
    const { errorMessage, inferResponse } = await new Promise((resolve) => {
      lane.answer = resolve;
      const inputs = [{ name, datatype: "FP32", shape }];
      lane.stream.write({ modelName, inputs, rawInputContents: [Buffer.from(lane.input.buffer)] });
    });
    idle.push(lane);
    if (errorMessage) throw new Error(errorMessage);
    const { outputs, rawOutputContents } = inferResponse;
    return Object.fromEntries(outputs.map(({ name }, at) => [name, floats(rawOutputContents[at])]));
  };
}

function floats(bytes) {
  const aligned = bytes.byteOffset % 4 === 0 ? bytes : new Uint8Array(bytes);
  return new Float32Array(aligned.buffer, aligned.byteOffset, bytes.length / 4);
}
