-- For wrk: asks for a random one of the hashes in a file, one a line.
local requests = {}

function init(args)
  for hash in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("GET", "/v1/skills/" .. hash)
  end
  math.randomseed(tonumber(args[2]))
end

function request()
  return requests[math.random(#requests)]
end
