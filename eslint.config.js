import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target", "**/dist", "**/node_modules", ".*"] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"] })),
  // Tests run in Node.js, and hand functions to a page.
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    // The page's scripts are joined into one, so tsc is left to find the names that they share.
    files: ["runtime/src/explain/page/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
  },
];
