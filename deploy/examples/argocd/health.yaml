# Makes Argo CD show a Service that Portico does not serve as Degraded. Merge it into
# Argo CD's own ConfigMap, which has other keys:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
#
# The script replaces Argo CD's check for all Services, so it ends with that check's one rule.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.Service: |
    -- The annotationPrefix of each installation of Portico.
    local prefixes = {"portico"}

    -- Argo CD gives this script no string library.
    local off = {["false"] = true, ["False"] = true, ["FALSE"] = true}
    local waiting = {Pending = true, NoReadyEndpoints = true}
    local annotations = obj.metadata.annotations or {}
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    local function asks(prefix)
      local value = annotations[prefix .. "/expose"]
      if value == nil and prefix == "portico" then
        value = annotations["nodeport-proxy.k8s.io/expose"]
      end
      return value ~= nil and not off[value] or annotations[prefix .. "/expose-pods"] ~= nil
    end

    local messages = {}
    local function note(health, condition)
      messages[health] = messages[health] or condition.reason .. ": " .. (condition.message or "")
    end

    for _, prefix in ipairs(prefixes) do
      local exposed = conditions[prefix .. "/Exposed"]
      if exposed == nil then
        if asks(prefix) then
          note("Progressing", {reason = "Pending", message = "Portico has not written " .. prefix .. "/Exposed yet."})
        end
      elseif exposed.status == "True" then
        note("Healthy", exposed)
      else
        note(waiting[exposed.reason] and "Progressing" or "Degraded", exposed)
      end

      -- Each of these conditions is a fault while it has this status.
      for _, fault in ipairs({{"Degraded", "True"}, {"PoolMember", "False"}, {"Remotes", "False"}}) do
        local condition = conditions[prefix .. "/" .. fault[1]]
        if condition ~= nil and condition.status == fault[2] then
          note("Degraded", condition)
        end
      end
    end

    local ingress = (status.loadBalancer or {}).ingress or {}
    if obj.spec.type == "LoadBalancer" and #ingress == 0 then
      messages.Progressing = messages.Progressing or "The load balancer has no address yet."
    end

    for _, health in ipairs({"Degraded", "Progressing"}) do
      if messages[health] ~= nil then
        return {status = health, message = messages[health]}
      end
    end
    return {status = "Healthy", message = messages.Healthy}
