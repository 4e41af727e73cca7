import { promisify } from "node:util";
import { check, compete, floatsOf, inOrder, plainRequest, task } from "../contender.js";
import { connect } from "./client.js";

const client = connect(task.address);
const read = (response) => check(floatsOf(response.rawOutputContents[0]));

const modelInfer = promisify(client.modelInfer.bind(client));
const stream = client.modelStreamInfer();
const shared = inOrder(() => stream.write(plainRequest()));
stream.on("data", (reply) => shared.answer(reply.inferResponse));

await compete({
  stream: async () => read(await shared.call()),
  unary: async () => read(await modelInfer(plainRequest())),
});
