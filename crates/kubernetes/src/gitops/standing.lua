local current = {}
for _, condition in ipairs((obj.status or {}).conditions or {}) do
  if condition.observedGeneration == obj.metadata.generation then
    current[condition.type] = condition
  end
end
if current.Accepted == nil then
  return { status = "Progressing", message = "Laneway has not seen this spec yet" }
elseif current.Accepted.status ~= "True" then
  return { status = "Degraded", message = current.Accepted.message }
elseif current.Enforced ~= nil and current.Enforced.status ~= "True" then
  return { status = "Healthy", message = "Not enforced: " .. current.Enforced.message }
end
return { status = "Healthy", message = current.Accepted.message }
