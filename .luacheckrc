std = "luajit"
max_line_length = 120
read_globals = { "operations" }
globals = { "envoy_on_request", "envoy_on_response" }

-- What Argo CD gives a health script.
files["crates/kubernetes/src/gitops"] = { std = "none", new_globals = {}, new_read_globals = { "obj", "ipairs" } }
