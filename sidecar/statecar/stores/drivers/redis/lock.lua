-- Writes a lock as Dapr does: a string that holds its owner, and expires. The arguments are those of write.lua.
-- The owner stands in for the ETag.
local key, action, condition, expiry, owner = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local holder = redis.call('GET', key)
if condition ~= (holder and '=' .. holder or 'absent') then return {'conflict', 1} end
if action == 'delete' or action == 'erase' then
  redis.call('DEL', key)
else
  redis.call('SET', key, owner, 'EX', expiry)
end
return owner
