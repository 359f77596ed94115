-- Every save, delete and transaction. Redis never rolls back, so all checks come before the first write.
-- Four arguments for each key: action, condition, expiry, value.
--   action:    "save", "create" (a save that also sets Dapr's first-write mark), "check", "delete", or "erase"
--              (a delete that reaches the replicas even if the key is absent, so that WAIT means something)
--   condition: "" for none, "absent", "=" and an ETag, or, with no check, ">" and the version to store
--   expiry:    "" to clear it, "keep", or seconds
-- Returns the last new version, or {"conflict" or "foreign", position of the key}.

-- Passes every check that Redis makes of a write, and then fails on its odd argument.
local function refusal_to_write(key)
  local probe = redis.pcall('HSET', key, '', '', '')
  return not string.find(probe.err, 'wrong number') and probe
end

local versions, documents = {}, nil
for i, key in ipairs(KEYS) do
  local version = redis.pcall('HGET', key, 'version')
  if type(version) == 'table' then
    if not string.find(version.err, 'WRONGTYPE') then return version end
    -- It may be a RedisJSON document that Dapr wrote, which a save replaces with a hash.
    version = redis.pcall('JSON.GET', key, '.version')
    local kind = redis.pcall('JSON.TYPE', key, '.data')
    if type(version) ~= 'string' or not string.find(version, '^%d+$') or not kind or kind.err then
      return {'foreign', i}
    end
    documents = documents or {}
    documents[i] = {is_marked = redis.pcall('JSON.GET', key, '["first-write"]') == '0'}
  elseif version then
    if not string.find(version, '^%d+$') or redis.call('HEXISTS', key, 'data') == 0 then
      return {'foreign', i}
    end
  elseif redis.call('EXISTS', key) == 1 then
    return {'foreign', i}
  end
  local condition = ARGV[4 * i - 2]
  if condition ~= '' and string.sub(condition, 1, 1) ~= '>' and condition ~= (version and '=' .. version or 'absent') then
    -- A demoted primary may be behind, so its word is no conflict.
    local refusal = refusal_to_write(key)
    if refusal and string.find(refusal.err, 'READONLY') then return refusal end
    return {'conflict', i}
  end
  versions[i] = version
end

-- Versions follow the clock, so none comes back after a delete, an expiry, or writes lost in a failover.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local steps, written = {}, ''
for i, key in ipairs(KEYS) do
  local action, expiry = ARGV[4 * i - 3], ARGV[4 * i - 1]
  if action == 'delete' or action == 'erase' then
    if action == 'erase' and not versions[i] then steps[#steps + 1] = {'HSET', key, 'data', ''} end
    steps[#steps + 1] = {'DEL', key}
  elseif action ~= 'check' then
    local old, version = tonumber(versions[i]) or 0, now
    if old >= now then
      -- Not old + 1, which a primary that was lost may have given too: the clock, whole laps ahead.
      local ahead = now + (math.floor((old - now) / 2 ^ 32) + 1) * 2 ^ 32
      -- Lua counts exactly only up to 2^53.
      if ahead < 2 ^ 53 then version = ahead end
    end
    local condition = ARGV[4 * i - 2]
    written = condition ~= '' and string.match(condition, '^>(.*)') or string.format('%d', version)
    local document = documents and documents[i]
    local must_persist = expiry == '' and versions[i] and redis.call('PTTL', key) ~= -1
    if #KEYS == 1 and action == 'save' and expiry == '' and not must_persist and not document then
      -- The usual save is one command, and needs no plan.
      redis.call('HSET', key, 'data', ARGV[4], 'version', written)
      return written
    end
    local step = {'HSET', key, 'data', ARGV[4 * i], 'version', written}
    if action == 'create' or document and document.is_marked then step[7], step[8] = 'first-write', '0' end
    if document then
      -- Once a script has deleted, Redis lets it write past maxmemory.
      local refusal = refusal_to_write(key)
      if refusal then return refusal end
      steps[#steps + 1] = {'DEL', key}
    end
    steps[#steps + 1] = step
    local remaining = document and expiry == 'keep' and redis.call('PTTL', key)
    if remaining and remaining >= 0 then
      steps[#steps + 1] = {'PEXPIRE', key, string.format('%d', remaining + 1)}
    elseif must_persist then
      steps[#steps + 1] = {'PERSIST', key}
    elseif expiry ~= '' and expiry ~= 'keep' then
      steps[#steps + 1] = {'EXPIRE', key, expiry}
    end
  end
end

-- An ACL may forbid any step. If it is the first, nothing is written; the others are checked now.
-- rawget, because Redis 6 has no acl_check_cmd.
local may_run = rawget(redis, 'acl_check_cmd')
if not may_run and steps[2] then
  local refusal = steps[1][1] == 'HSET' and refusal_to_write(steps[1][2])
  if refusal then return refusal end
  may_run = function(command, key, ...)
    -- Tries the command in a form that changes nothing: no state key has this name.
    local probe = command == 'HSET' and refusal_to_write(key)
      or command ~= 'HSET' and redis.pcall(command, 'statecar\255probe', ...)
    local message = type(probe) == 'table' and probe.err or ''
    return not (string.find(message, "can't run this command") or string.find(message, 'Unknown Redis'))
  end
end
for i = 2, #steps do
  local step = steps[i]
  -- Without its value, which Redis would copy.
  if not (step[1] == 'HSET' and may_run('HSET', step[2], '', '') or may_run(unpack(step))) then
    return {err = 'NOPERM this user may not run ' .. step[1] .. ' on a key of this write'}
  end
end

for _, step in ipairs(steps) do redis.call(unpack(step)) end
return written
