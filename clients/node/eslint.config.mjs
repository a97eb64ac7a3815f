// For all JavaScript and TypeScript in the repository. `make lint` runs eslint from the top folder.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
    js.configs.recommended,
    {
        languageOptions: { globals: globals.node },
        rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
    },
    { files: ["**/*.{ts,mts,cts}"], extends: [typescript.configs.recommended] },
    {
        files: ["clients/node/src/**/*.ts"],
        extends: [typescript.configs.recommendedTypeChecked],
        languageOptions: {
            parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
        },
    },
);
