local status = obj.status or {}
if status.phase == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Laneway has not seen this spec yet" }
end
local health = ({ Healthy = "Healthy", Paused = "Suspended" })[status.phase] or "Progressing"
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Stalled" and condition.status == "True" then
    health = "Degraded"
  end
end
return { status = health, message = status.phase .. ": " .. (status.message or "") }
