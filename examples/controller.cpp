// A robot's controller that asks Demur before each action. docs/reference/streaming.md has the protocol.
//
//     g++ -std=c++17 examples/controller.cpp -lcurl -o controller
//     ./controller http://127.0.0.1:8000 CALIBRATION DEADLINE_MS < actions.jsonl
//
// Standard input stands in for the policy, with one action to a line, such as [0.1, 0.2].
// If the server needs a key, put it in DEMUR_SCORE_KEY.

#include <curl/curl.h>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using nlohmann::json;

// One connection to the server. libcurl keeps it open, and opens another if the server has closed it.
class Connection {
 public:
  Connection(const std::string& url, long deadline_ms, const char* key) {
    if (deadline_ms <= 0) {  // libcurl would take 0 to mean no deadline
      throw std::invalid_argument("The deadline must be 1 ms or more.");
    }
    set(CURLOPT_URL, (url + "/score/rollouts").c_str());
    set(CURLOPT_TIMEOUT_MS, deadline_ms);  // for connecting, sending and reading together
    set(CURLOPT_NOSIGNAL, 1L);             // a controller has other threads
    set(CURLOPT_PROXY, "");                // whatever the environment says
    set(CURLOPT_WRITEFUNCTION, &append);
    if (key != nullptr) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, key);
    }
  }

  // Returns the body of a 200 that came in time, and throws in every other case.
  json post(const json& body) {
    const std::string request = body.dump();
    std::string reply;
    set(CURLOPT_POSTFIELDS, request.c_str());  // Demur reads libcurl's default content type as JSON
    set(CURLOPT_WRITEDATA, &reply);
    check(curl_easy_perform(curl_.get()));

    long status = 0;
    check(curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status));
    if (status != 200) {
      throw std::runtime_error("HTTP " + std::to_string(status) + " " + reply);
    }
    return json::parse(reply);
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    check(curl_easy_setopt(curl_.get(), option, value));
  }

  static void check(CURLcode code) {
    if (code != CURLE_OK) {
      throw std::runtime_error(curl_easy_strerror(code));
    }
  }

  static size_t append(char* bytes, size_t size, size_t count, void* reply) {
    static_cast<std::string*>(reply)->append(bytes, size * count);
    return size * count;
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

// Watches one episode. Once it has said stop, it says so at every later step.
class Monitor {
 public:
  Monitor(Connection& connection, const std::string& calibration)
      : connection_(connection), calibration_(calibration) {}

  // Returns true only if the action may be executed.
  [[nodiscard]] bool step(const std::vector<double>& action) {
    if (is_stopped_) {
      return false;
    }
    try {
      ask(action);
    } catch (const std::exception& error) {
      is_stopped_ = true;
      reason_ = error.what();
    }
    return !is_stopped_;
  }

  const std::string& reason() const { return reason_; }

 private:
  // Sends one step, and throws unless the decision is an answer.
  void ask(const std::vector<double>& action) {
    const json episode = {{"actions", json::array({action})}, {"state", state_}, {"call", call_}};
    const json reply = connection_.post({
        {"calibration", calibration_},
        {"stream", true},
        {"fields", json::array({"decisions"})},
        {"episodes", json::array({episode})},
    });

    const json& decision = reply.at("decisions").at(0);  // at() throws where [] would not
    if (decision.at("action") != "answer") {
      throw std::runtime_error(decision.at("reason").get<std::string>());
    }
    state_ = reply.at("details").at("episodes").at(0).at("state").get<std::string>();
    call_ += 1;
  }

  Connection& connection_;
  std::string calibration_;
  json state_;  // null until the first reply
  long call_ = 0;
  bool is_stopped_ = false;
  std::string reason_;
};

// Exits with 0 if the episode ran to its end, 1 if it was stopped, and 2 for bad arguments or input.
int main(int argc, char** argv) try {
  if (argc != 4) {
    throw std::invalid_argument("Usage: controller URL CALIBRATION DEADLINE_MS");
  }
  curl_global_init(CURL_GLOBAL_DEFAULT);
  Connection connection(argv[1], std::atol(argv[3]), std::getenv("DEMUR_SCORE_KEY"));
  Monitor monitor(connection, argv[2]);

  std::string line;
  for (long step = 0; std::getline(std::cin, line); ++step) {
    const auto action = json::parse(line).get<std::vector<double>>();
    if (!monitor.step(action)) {
      std::cout << step << " stop: " << monitor.reason() << std::endl;  // stop the robot here
      return 1;
    }
    std::cout << step << " go" << std::endl;  // execute the action here
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << std::endl;
  return 2;
}
