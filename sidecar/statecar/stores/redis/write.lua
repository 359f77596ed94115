-- Every save, delete and transaction. Redis never rolls back, so all checks come before the first write.
-- Four arguments for each key: action, condition, expiry, value.
--   action:    "save", "create" (a save that also sets Dapr's first-write mark) or "delete"
--   condition: "" for none, "absent", or "=" and an ETag
--   expiry:    "" to clear it, "keep", or seconds
-- Returns the last new version, or {"conflict" or "foreign", position of the key}.
local versions = {}
for i, key in ipairs(KEYS) do
  local version = redis.pcall('HGET', key, 'version')
  if type(version) == 'table' then
    if not string.find(version.err, 'WRONGTYPE') then return version end
    return {'foreign', i}
  end
  if version then
    if redis.call('HEXISTS', key, 'data') == 0 then return {'foreign', i} end
  elseif redis.call('EXISTS', key) == 1 then
    return {'foreign', i}
  end
  local condition = ARGV[4 * i - 2]
  if condition ~= '' and condition ~= (version and '=' .. version or 'absent') then
    return {'conflict', i}
  end
  versions[i] = version
end

-- Versions follow the clock, so none comes back after a delete, an expiry, or writes lost in a failover.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local written = ''
for i, key in ipairs(KEYS) do
  local action, expiry = ARGV[4 * i - 3], ARGV[4 * i - 1]
  if action == 'delete' then
    redis.call('DEL', key)
  else
    -- Lua counts exactly only up to 2^53.
    local old = tonumber(versions[i]) or 0
    written = string.format('%d', (old >= now and old < 2 ^ 53 - 1) and old + 1 or now)
    if action == 'create' then
      redis.call('HSET', key, 'data', ARGV[4 * i], 'version', written, 'first-write', '0')
    else
      redis.call('HSET', key, 'data', ARGV[4 * i], 'version', written)
    end
    if expiry == '' then
      if versions[i] then redis.call('PERSIST', key) end
    elseif expiry ~= 'keep' then
      redis.call('EXPIRE', key, expiry)
    end
  end
end
return written
