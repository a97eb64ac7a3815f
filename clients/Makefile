# Builds the client libraries.  The targets in the top folder run this, and install what it needs.

# The packages that the library needs at run time.  The tests' stage copies only these.
NODE_MODULES = node/node_modules/.runtime
NODE_LIBRARY = node/dist/index.js

.PHONY: node-modules node-library
.DELETE_ON_ERROR:

node-modules: $(NODE_MODULES)
node-library: $(NODE_LIBRARY)

$(NODE_MODULES): node/package.json node/package-lock.json
	cd node && npm ci --prefer-offline --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2
	cd node && npm ls --omit=dev --all --parseable | sed -n 's|.*/clients/node/||p' >../$@

$(NODE_LIBRARY): $(wildcard node/src node/src/*.ts node/src/*/*.ts) node/tsconfig.json $(NODE_MODULES)
	rm -rf node/dist
	cd node && npm run --silent build >&2
