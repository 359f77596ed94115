-- Reads, checks and mends indexes. It follows entry.lua.
-- KEYS: each index's entries and order, then any state keys. ARGV: a task, the count of indexes, and more.
--
-- Beside the entries, an index's hash has these fields:
--   epoch:   new whenever the index is begun from nothing
--   clock:   a counter, by which sidecars tell which of two moments came first
--   checked: every write made before the clock reached this is in the index
--   seen:    when a sidecar that can raise `checked` last said so, in the server's milliseconds
local FIELDS = 4
local MOST_BYTES = 2 ^ 20
local BEAT = 1000

local indexes = tonumber(ARGV[2])
local function entries(i) return KEYS[2 * i - 1] end
local function order(i) return KEYS[2 * i] end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function unless_overwritten(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, 'WRONGTYPE') then error(reply) end
end

-- Empty if either key was lost, even if writes have made it again: a whole `order` has one member to spare.
local function state(i)
  local found = unless_overwritten('HMGET', entries(i), 'epoch', 'clock', 'checked', 'seen') or {}
  if not found[1] or redis.call('HLEN', entries(i)) - FIELDS + 1 ~= unless_overwritten('ZCARD', order(i)) then
    return {}
  end
  return {found[1], tonumber(found[2]), tonumber(found[3]), math.abs(now - found[4])}
end

local function set(i, field, number) redis.call('HSET', entries(i), field, string.format('%d', number)) end

-- The digest and the value, or false if the key holds no state entry.
local function read(key)
  local found = redis.pcall('HMGET', key, 'data', 'version')
  if found.err then
    if not string.find(found.err, 'WRONGTYPE') then error(found) end
    found = {redis.pcall('JSON.GET', key, 'NOESCAPE', '.data'), redis.pcall('JSON.GET', key, '.version')}
  end
  local value, version = found[1], found[2]
  if type(value) ~= 'string' or type(version) ~= 'string' or not string.find(version, '^%d+$') then
    return false, ''
  end
  return string.sub(redis.sha1hex(value), 1, DIGEST_LENGTH), value
end

local tasks = {}

function tasks.look() return state(1) end

-- Takes the epoch to use, should the index need one.
function tasks.begin()
  if not state(1)[1] then
    redis.call('UNLINK', entries(1), order(1))
    redis.call('ZADD', order(1), '0', '')
    redis.call('HSET', entries(1), 'epoch', ARGV[3], 'clock', '0', 'checked', '0', 'seen', '0')
  end
  return state(1)
end

-- Takes whether the clocks must move, then for each index the epoch and clock at which the caller joined it.
function tasks.tick()
  local states = {}
  for i = 1, indexes do
    local found = state(i)
    if found[1] then
      local has_joined = found[1] == ARGV[2 + 2 * i]
      if ARGV[3] == '1' or not has_joined then
        found[2] = found[2] + 1
        set(i, 'clock', found[2])
      end
      if has_joined and found[3] >= tonumber(ARGV[3 + 2 * i]) and found[4] >= BEAT then set(i, 'seen', now) end
    end
    states[i] = found
  end
  return states
end

-- Takes for each index an epoch, and the clocks between which the caller has checked every write.
function tasks.advance()
  for i = 1, indexes do
    local found, from, to = state(i), tonumber(ARGV[3 * i + 1]), tonumber(ARGV[3 * i + 2])
    if found[1] == ARGV[3 * i] and from <= found[3] and found[3] < to then
      set(i, 'checked', to)
      set(i, 'seen', now)
    end
  end
  return {}
end

-- Takes the length of the keys' root. Removes the entries of absent keys, and returns how many keys it got
-- through, followed by the position, digest and value of each whose entry is missing or wrong.
function tasks.check()
  local fields, digests, values, size = {}, {}, {}, 0
  for at = 1, #KEYS - 2 * indexes do
    local key = KEYS[2 * indexes + at]
    fields[at] = '\253' .. string.sub(key, ARGV[3] + 1)
    digests[at], values[at] = read(key)
    size = size + #values[at]
    if size > MOST_BYTES then break end
  end
  local reply, is_told = {#fields}, {}
  for i = 1, indexes do
    for at, entry in ipairs(redis.call('HMGET', entries(i), unpack(fields))) do
      if not digests[at] then
        if entry then set_entry(entries(i), order(i), fields[at], false) end
      elseif not is_told[at] and digests[at] ~= (entry and string.sub(entry, 1, DIGEST_LENGTH)) then
        is_told[at] = true
        reply[#reply + 1] = {at - 1, digests[at], values[at]}
      end
    end
  end
  return reply
end

-- Takes for each key its field, and its entry for each index. Skips a key that has been written since.
function tasks.mend()
  for at = 1, #KEYS - 2 * indexes do
    local first = 3 + (at - 1) * (indexes + 1)
    if read(KEYS[2 * indexes + at]) == string.sub(ARGV[first + 1], 1, DIGEST_LENGTH) then
      for i = 1, indexes do set_entry(entries(i), order(i), ARGV[first], ARGV[first + i]) end
    end
  end
  return {}
end

-- Takes a count of members, then spans: a least member, the least that is beyond it, and "1" to go backwards.
-- Returns the state, then each span's members until there are enough. The last may have one too many.
function tasks.members()
  local reply, wanted = {state(1)}, tonumber(ARGV[3])
  if not reply[1][1] then return reply end
  for at = 4, #ARGV, 3 do
    local low, high, found = '[' .. ARGV[at], '(' .. ARGV[at + 1]
    if ARGV[at + 2] == '1' then
      found = redis.call('ZRANGE', order(1), high, low, 'BYLEX', 'REV', 'LIMIT', 0, wanted + 1)
    else
      found = redis.call('ZRANGE', order(1), low, high, 'BYLEX', 'LIMIT', 0, wanted + 1)
    end
    reply[#reply + 1], wanted = found, wanted - #found
    if wanted <= 0 then break end
  end
  return reply
end

return tasks[ARGV[1]]()
