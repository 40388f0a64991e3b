-- The shared bucket, by the rules in bucket.py. One run is one atomic step.
-- It is the twin of account.py and memory.py, and also makes good what Redis has lost.
-- KEYS: the open reservations (a sorted set, scored by when each was made); the tenants that have
--       an account (the same, by when each was saved); then a hash for each account, the group's
--       first.
-- ARGV: one JSON object, written by shared.py.
local call = cjson.decode(ARGV[1])
local DAY = 86400
local METERS = {'tokens', 'requests'}
-- Each cap, its unit, its period, and its field. Format 1 named the first.
local CAPS = {
  {'tokens_per_day', 'tokens', 'day', 'spent'},
  {'dollars_per_day', 'nanodollars', 'day', 'nanodollars_today'},
  {'dollars_per_month', 'nanodollars', 'month', 'nanodollars_this_month'},
}

local now = call.now
if not now then
  local time = redis.call('TIME')
  now = time[1] + time[2] / 1e6
end

-- Redis would cut a Lua number to an integer or to 14 digits, so numbers are stored as text.
local function text(number) return string.format('%.17g', number) end

local function period_of(kind, time)
  local day = math.floor(time / DAY)
  if kind == 'day' then return day end
  -- Years are counted from March 1968, so that each fourth one ends with its leap day.
  local quarter_days = 4 * (day + 671) + 3
  local year, day_of_year = math.floor(quarter_days / 1461), math.floor(quarter_days % 1461 / 4)
  return (1968 + year) * 12 + 2 + math.floor((5 * day_of_year + 2) / 153)
end

local function amount_of(meter, cost) return meter == 'tokens' and cost.tokens or 1 end

local function drop_surplus(account)
  if next(account.waiters) or now < account.spare_until then return end
  for _, meter in pairs(account.meters) do meter.level = math.min(meter.level, meter.size) end
end

local function part_of(waiter, meter)
  waiter[meter] = waiter[meter] or {set_aside = 0, need = 0}
  return waiter[meter]
end

local function refill(account, name, seconds)
  local meter, parts, ceiling = account.meters[name], {}, 0
  for _, waiter in pairs(account.waiters) do
    local part = part_of(waiter, name)
    table.insert(parts, part)
    ceiling = ceiling + math.max(part.set_aside, part.need)
  end
  ceiling = math.max(ceiling, meter.size)
  local added = math.max(math.min(seconds * meter.rate, ceiling - meter.level), 0)
  meter.level = meter.level + added
  for _, part in ipairs(parts) do
    local unused = math.max(meter.size / #parts - part.set_aside, 0)
    part.set_aside = part.set_aside + math.min(added / #parts, part.need > 0 and added or unused)
  end
end

-- A new name makes every worker offer what it saw.
local function rename(account)
  account.born = text(now)
  for _, cap in pairs(account.caps) do cap.restored = cap.spent end
end

-- `seen` is the account as this worker last saw it. Each worker offers its own, and the most counts.
local function restore(account, seen)
  -- An older copy has taken over.
  if seen.born == account.born and seen.steps > account.steps then rename(account) end
  if seen.born == account.born then return end
  account.was_lost, account.is_changed = true, true
  for name, cap in pairs(account.caps) do
    local period, spent = unpack(seen.caps[name])
    if period == cap.period and spent > cap.restored then
      cap.spent, cap.restored = cap.spent + spent - cap.restored, spent
    end
  end
end

local function load(key, given, idle_since)
  local saved, flat = {}, redis.call('HGETALL', key)
  for index = 1, #flat, 2 do saved[flat[index]] = flat[index + 1] end
  local at = tonumber(saved.at) or idle_since
  local account = {
    key = key, limits = given.limits, meters = {}, caps = {},
    born = saved.born or text(now), steps = tonumber(saved.steps) or 0,
    held_until = now >= at and tonumber(saved.held_until) or 0,
    spare_until = now >= at and tonumber(saved.spare_until) or 0,
    waiters = now >= at and saved.waiters and cjson.decode(saved.waiters) or {},
  }
  for _, each in ipairs(CAPS) do
    local name, _, kind, field = unpack(each)
    local period = tonumber(saved[field .. '_in']) or 0
    -- A worker of format 1 starts the new day's tokens itself, and leaves only `at`.
    if field == 'spent' then period = math.max(period, period_of(kind, at)) end
    local cap = {period = math.max(period, period_of(kind, now)), spent = 0, restored = 0}
    if cap.period == period then
      cap.spent = tonumber(saved[field]) or 0
      cap.restored = tonumber(saved[field .. '_restored']) or 0
    end
    account.caps[name] = cap
  end
  if given.seen then restore(account, given.seen) end

  for agent, waiter in pairs(account.waiters) do
    for worker, until_time in pairs(waiter.by) do
      if until_time <= now then waiter.by[worker] = nil end
    end
    if not next(waiter.by) then account.waiters[agent] = nil end
  end
  for _, name in ipairs(METERS) do
    local rate = given.limits[name .. '_per_minute'] / 60
    if rate > 0 then
      local size = rate * given.limits.burst_seconds
      account.meters[name] = {rate = rate, size = size, level = tonumber(saved[name]) or 0}
      refill(account, name, now - (tonumber(saved[name .. '_at']) or idle_since))
    end
  end
  drop_surplus(account)
  return account
end

local function save(account)
  account.steps = account.steps + 1
  local fields = {
    format = 1, at = text(now), born = account.born, steps = account.steps,
    held_until = text(account.held_until), waiters = cjson.encode(account.waiters),
    spare_until = text(account.spare_until),
  }
  for _, each in ipairs(CAPS) do
    local cap, field = account.caps[each[1]], each[4]
    fields[field], fields[field .. '_in'] = text(cap.spent), cap.period
    fields[field .. '_restored'] = text(cap.restored)
  end
  -- A caller that has no such limit must not empty the meter for those that do.
  for name, meter in pairs(account.meters) do
    fields[name], fields[name .. '_at'] = text(meter.level), text(now)
  end
  local flat = {}
  for name, value in pairs(fields) do
    table.insert(flat, name)
    table.insert(flat, value)
  end
  redis.call('HSET', account.key, unpack(flat))
end

local function note_waiting(account, agent, worker, seconds)
  local waiter = account.waiters[agent] or {by = {}, claim_until = 0}
  account.waiters[agent] = waiter
  waiter.by[worker] = math.max(waiter.by[worker] or 0, now + seconds + call.waiting_seconds)
  return waiter
end

local function available(account, meter, agent)
  local level = account.meters[meter].level
  for name, waiter in pairs(account.waiters) do
    if name ~= agent then level = level - math.max(part_of(waiter, meter).set_aside, 0) end
  end
  return level
end

local function spare_refusal(account, asked)
  local wait = 0
  for name, meter in pairs(account.meters) do
    for _, waiter in pairs(account.waiters) do
      if part_of(waiter, name).need > 0 then return {seconds = call.spare_seconds} end
    end
    local amount = amount_of(name, asked.cost)
    local nearly_full = meter.size - call.spare_seconds * meter.rate - amount
    local need = math.min(math.max(nearly_full, 2 * amount + call.margin * meter.size), meter.size)
    wait = math.max(wait, (need - meter.level) / meter.rate)
  end
  if wait <= 1e-6 then return nil end
  account.spare_until, account.is_changed = now + call.spare_seconds, true
  return {seconds = wait}
end

-- A spare call has `spare`: by cap, the share that may be spent by now.
local function refusal_of(account, asked, agent, worker, insist)
  local waiter = not asked.spare and note_waiting(account, agent, worker, 0)
  for _, each in ipairs(CAPS) do
    local limit, spent = account.limits[each[1]], account.caps[each[1]].spent
    local is_ahead = asked.spare and spent >= limit * asked.spare[each[1]]
    if limit > 0 and (is_ahead or spent + asked.cost[each[2]] > limit) then
      return {seconds = DAY - now % DAY, cap = each[1], spent = spent}
    end
  end
  if not waiter then return spare_refusal(account, asked) end
  if now < waiter.claim_until and waiter.claim ~= asked.id and waiter.claim_rank >= asked.rank then
    return {seconds = waiter.claim_until - now}
  end

  local wait = 0
  for name, meter in pairs(account.meters) do
    local margin = asked.rank == 0 and call.margin * meter.size or 0
    local need = math.min(amount_of(name, asked.cost) + margin, meter.size)
    local lacking = (need - available(account, name, agent)) / meter.rate
    part_of(waiter, name).need = lacking > 1e-6 and need or 0
    wait = math.max(wait, lacking)
  end
  if wait <= 1e-6 then return nil end
  if insist then
    waiter.claim, waiter.claim_rank = asked.id, asked.rank
    waiter.claim_until = now + call.claim_seconds
  end
  return {seconds = wait}
end

local function charge(account, asked, agent)
  local waiter = not asked.spare and account.waiters[agent]
  for name, meter in pairs(account.meters) do
    local amount = amount_of(name, asked.cost)
    if waiter then
      local part, debt = part_of(waiter, name), math.min(available(account, name, agent) - amount, 0)
      part.set_aside = debt < 0 and debt or math.max(part.set_aside - amount, 0)
    end
    meter.level = meter.level - amount
  end
  for _, each in ipairs(CAPS) do
    local cap = account.caps[each[1]]
    cap.spent = cap.spent + asked.cost[each[2]]
  end
  if waiter and waiter.claim == asked.id then waiter.claim_until = 0 end
  account.is_changed = true
end

local function refund(account, amount, agent, made_at)
  if account.meters.tokens then
    account.meters.tokens.level = account.meters.tokens.level + amount.tokens
    if account.waiters[agent] then
      local part = part_of(account.waiters[agent], 'tokens')
      part.set_aside = part.set_aside + amount.tokens
    end
  end
  for _, each in ipairs(CAPS) do
    local cap = account.caps[each[1]]
    if period_of(each[3], made_at) == cap.period then cap.spent = cap.spent - amount[each[2]] end
  end
  account.is_changed = true
end

local group = load(KEYS[3], call.accounts[1], now)
group.is_changed = true
local accounts = {group}
for index = 2, #call.accounts do
  -- A tenant with no account has been idle until now, so its bucket has filled meanwhile.
  accounts[index] = load(KEYS[index + 2], call.accounts[index], tonumber(group.born))
  local saved_at = accounts[index].steps == 0 and redis.call('ZSCORE', KEYS[2], KEYS[index + 2])
  if saved_at and now - saved_at < call.tenant_seconds - DAY and not call.is_restoring then
    -- It was evicted, and another worker may know its spend.
    rename(group)
    group.was_lost = true
  end
end
-- Nothing is spent until every worker has had time to say what it saw.
if group.was_lost then group.held_until = now + call.restoring_seconds end

local function tenants_refusal(asked)
  local account = accounts[asked.tenant]
  if not account then return nil end
  local refusal = refusal_of(account, asked, '', '', false)
  if not (asked.spare or refusal and refusal.cap) then
    -- Its documents are parked, and do not ask again until then.
    note_waiting(account, '', '', refusal and refusal.seconds or 0)
    account.is_changed = true
  end
  if refusal then refusal.is_tenants = true end
  return refusal
end

local function take(asked)
  if redis.call('ZSCORE', KEYS[1], asked.id) then return nil end
  if now < group.held_until then return {seconds = group.held_until - now} end
  local refusal = tenants_refusal(asked)
    or refusal_of(group, asked, asked.agent, call.worker, call.insist)
  if refusal then return refusal end
  charge(group, asked, asked.agent)
  if accounts[asked.tenant] then charge(accounts[asked.tenant], asked, '') end
  redis.call('ZADD', KEYS[1], string.format('%.6f', now), asked.id)
end

local still_waiting, refusals = {}, {}
for _, agent in ipairs(call.waiting or {}) do
  note_waiting(group, agent, call.worker, 0)
  still_waiting[agent] = true
end
if call.take then
  local refusal = take(call.take)
  refusals[1] = refusal or false
  if refusal and not refusal.is_tenants then still_waiting[call.take.agent] = true end
end
for index, asked in ipairs(call.ask or {}) do refusals[index] = tenants_refusal(asked) or false end
for _, bill in ipairs(call.settle or {}) do
  local made_at = redis.call('ZSCORE', KEYS[1], bill.id)
  if made_at then
    redis.call('ZREM', KEYS[1], bill.id)
    refund(group, bill.cost, bill.agent, tonumber(made_at))
    if accounts[bill.tenant] then refund(accounts[bill.tenant], bill.cost, '', tonumber(made_at)) end
  end
end
if call.settle then redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - call.open_seconds) end
if call.waiting then
  for agent, waiter in pairs(group.waiters) do
    if not still_waiting[agent] then waiter.by[call.worker] = nil end
    if not next(waiter.by) then group.waiters[agent] = nil end
  end
  drop_surplus(group)
end

local views = {}
for index, account in ipairs(accounts) do
  -- A tenant that only asks about a full cap writes nothing, unless it has no account yet.
  if account.is_changed or account.steps == 0 then
    save(account)
    if index > 1 then
      redis.call('EXPIRE', account.key, call.tenant_seconds)
      redis.call('ZADD', KEYS[2], math.floor(now), account.key)
      redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', math.floor(now) - call.tenant_seconds)
    end
  end
  local caps = {}
  for name, cap in pairs(account.caps) do caps[name] = {cap.period, cap.spent} end
  views[index] = {born = account.born, steps = account.steps, caps = caps}
end
return cjson.encode({
  refusals = refusals, seen = views, was_lost = group.was_lost or false,
  tokens = group.meters.tokens and group.meters.tokens.level or 0,
})
