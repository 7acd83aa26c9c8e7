import js from "@eslint/js";

// The type check knows the browser's globals, and finds undefined names.
export default [js.configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } }];
