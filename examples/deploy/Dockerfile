# One image for workers and gateway. Build it in a project that `tensorlane init` made.

# The full image has git, which npm needs for a dependency on a git URL.
FROM node:24-bookworm AS install
WORKDIR /app
COPY package.json package-lock.json *.tgz ./
RUN ONNXRUNTIME_NODE_INSTALL=skip npm ci --omit=dev

FROM node:24-bookworm-slim
ENV NODE_ENV=production PATH=/app/node_modules/.bin:$PATH
WORKDIR /app
COPY --from=install /app/node_modules node_modules
COPY . .
USER node
ENTRYPOINT ["tensorlane"]
CMD ["worker", "--processes", "auto"]
