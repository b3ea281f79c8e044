-- Argo CD's health check for BulkLoad and BulkLoadRun. Argo CD supplies `obj`.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator" }
end

local holds, message = {}, ""
for _, condition in ipairs(status.conditions or {}) do
  holds[condition.type] = condition.status == "True"
  if condition.type == "Ready" then
    message = condition.message
  end
end

local health = "Suspended"
if holds.Reconciling then
  health = "Progressing"
elseif holds.Stalled then
  health = "Degraded"
elseif holds.Ready then
  health = "Healthy"
end
return { status = health, message = message }
