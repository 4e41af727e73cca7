import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const proto = fileURLToPath(new URL("../../../proto/grpc_service.proto", import.meta.url));
const { GRPCInferenceService } = grpc.loadPackageDefinition(loadSync(proto)).inference;

/** Google's client, tuned for large tensors. */
export function connect(address) {
  return new GRPCInferenceService(address, grpc.credentials.createInsecure(), {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_channelz": 0,
    "grpc.enable_retries": 0,
    "grpc.enable_http_proxy": 0,
    "grpc-node.flow_control_window": 16 * 2 ** 20,
  });
}
