export { default as digits } from "./digits.js";
export { default as enrol } from "./enrol.js";
export { default as faces } from "./faces.js";
export { default as generate } from "./generate.js";
export { default as objects } from "./objects.js";
export { default as review } from "./review.js";
export { default as search } from "./search.js";
export { default as verify } from "./verify.js";
