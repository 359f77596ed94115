-- Shared by every script that changes an index. An entry is a digest of the value, then its columns.
local DIGEST_LENGTH = 16

-- `new` is false to remove the entry. An index that has no epoch is not being kept.
-- The entry changes last, so that if a step is forbidden, the key still shows as out of step.
local function set_entry(entries, order, field, new)
  local found = redis.call('HMGET', entries, field, 'epoch')
  local old = found[1]
  if old == new or not found[2] then return end
  local was, is = old and string.sub(old, DIGEST_LENGTH + 1), new and string.sub(new, DIGEST_LENGTH + 1)
  if was ~= is then
    if is then redis.call('ZADD', order, '0', is .. field) end
    if was then redis.call('ZREM', order, was .. field) end
  end
  if new then redis.call('HSET', entries, field, new) else redis.call('HDEL', entries, field) end
end
