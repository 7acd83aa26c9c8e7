-- Runs after authentication, on routes that have a policy. Each route says in its context what is to be done.
-- `operations` is put before this text: for each ApiSpec, one line for each operation, the most specific first.

local NOTES, TOKENS = "laneway", "envoy.filters.http.jwt_authn"
local LONGEST_KEY = 256

local function decoded(text, mark)
  return (text:gsub(mark .. "(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

local function new_node()
  return { literals = {}, patterns = {}, ends = {}, tails = {} }
end

-- A line is `name method exact|prefix /segment/segment`, with `*` for each parameter in a segment.
local function plant(lines)
  local root, rank = new_node(), 0
  for name, method, kind, path in lines:gmatch("(%S+) (%S+) (%S+) (%S*);") do
    local node = root
    for segment in path:gmatch("/([^/]*)") do
      local is_literal = not segment:find("*", 1, true)
      local children = is_literal and node.literals or node.patterns
      local key = is_literal and decoded(segment, "~") or segment
      if not children[key] then
        children[key] = new_node()
        children[key].parts = {}
        for part in (segment .. "*"):gmatch("([^*]*)%*") do table.insert(children[key].parts, decoded(part, "~")) end
      end
      node = children[key]
    end
    rank = rank + 1
    local methods = kind == "prefix" and node.tails or node.ends
    methods[method] = methods[method] or { name = name, rank = rank }
  end
  return root
end

-- Without patterns, which could take very long over a hostile path. A parameter is never empty.
local function fits(parts, text)
  local first, last = parts[1], parts[#parts]
  if text:sub(1, #first) ~= first or text:sub(#text - #last + 1) ~= last then return false end
  local at = #first
  for index = 2, #parts - 1 do
    local found = text:find(parts[index], at + 2, true)
    if not found then return false end
    at = found + #parts[index] - 1
  end
  return at < #text - #last
end

local function better(best, found)
  return found and (not best or found.rank < best.rank) and found or best
end

local function search(node, segments, depth, method)
  local best, text = better(node.tails[method], node.tails["*"]), segments[depth]
  if not text or text == "" and depth == #segments then
    best = better(better(best, node.ends[method]), node.ends["*"])
  end
  if not text then return best end
  if node.literals[text] then best = better(best, search(node.literals[text], segments, depth + 1, method)) end
  for _, child in pairs(node.patterns) do
    if fits(child.parts, text) then best = better(best, search(child, segments, depth + 1, method)) end
  end
  return best
end

local trees = {}

local function operation_of(api, headers)
  trees[api] = trees[api] or plant(operations[api] or "")
  local segments = {}
  for segment in (headers:get(":path") or ""):match("^[^?]*"):gmatch("/([^/]*)") do
    segments[#segments + 1] = decoded(segment, "%%")
  end
  local found = search(trees[api], segments, 1, headers:get(":method"))
  return found and found.name
end

local function text_of(value)
  if type(value) == "number" then return string.format(value % 1 == 0 and "%.0f" or "%.14g", value) end
  if type(value) ~= "table" then return value ~= nil and tostring(value) or nil end
  local items = {}
  for _, item in ipairs(value) do items[#items + 1] = text_of(item) end
  return #items > 0 and table.concat(items, ",") or nil
end

local function claim(value, path)
  for _, key in ipairs(path) do
    if type(value) ~= "table" then return nil end
    value = value[key]
  end
  return text_of(value)
end

local function put(headers, name, text)
  if text and text ~= "" and not text:find("%c") then headers:replace(name, text) end
end

local function key_of(by, request, payloads)
  if by.header then return request:headers():getAtIndex(by.header, 0) end
  if by.address then return (request:streamInfo():downstreamDirectRemoteAddress():gsub(":%d+$", "")) end
  for _, issuer in ipairs(by.issuers or {}) do
    local value = claim(payloads[issuer], by.claim)
    -- Two issuers' subjects are different people.
    if value then return payloads[issuer].iss .. " " .. value end
  end
  return by.text
end

function envoy_on_request(request)
  local context, headers, info = request:filterContext(), request:headers(), request:streamInfo()
  for _, name in ipairs(context:get("reserved") or {}) do headers:remove(name) end
  local notes = info:dynamicMetadata()
  local payloads = context:get("claims") and notes:get(TOKENS) or {}
  for _, copy in ipairs(context:get("copies") or {}) do
    put(headers, copy.header, claim(payloads[copy.issuer], copy.claim))
  end
  if context:get("subject") then
    headers:remove(context:get("subject"))
    put(headers, context:get("subject"), info:downstreamSslConnection():subjectPeerCertificate())
  end
  for _, by in ipairs(context:get("keys") or {}) do
    local key = key_of(by, request, payloads)
    if key and key ~= "" then
      -- A bucket holds its key. Long ones are tokens, which differ at their ends.
      if #key > LONGEST_KEY then key = key:sub(1, LONGEST_KEY / 4) .. key:sub(-LONGEST_KEY * 3 / 4) end
      notes:set(NOTES, by.note, "=" .. key:gsub("[^ -$&-~]", function(byte) return ("%%%02x"):format(byte:byte()) end))
    end
  end
  local api = context:get("api")
  local operation = context:get("operation") or api and operation_of(api, headers)
  if operation then notes:set(NOTES, "operation", operation) end
end

-- Each scope of quota adds its own headers. Those of the one that is nearest to its end stay.
function envoy_on_response(response)
  local headers, nearest, least = response:headers(), 0, math.huge
  local count = headers:getNumValues("x-ratelimit-remaining")
  if count < 2 then return end
  for index = 0, count - 1 do
    local remaining = tonumber(headers:getAtIndex("x-ratelimit-remaining", index)) or math.huge
    if remaining < least then nearest, least = index, remaining end
  end
  for _, name in ipairs({ "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset" }) do
    local value = headers:getAtIndex(name, nearest)
    if value then headers:replace(name, value) end
  end
end
