// ask MODEL QUESTION streams an answer.
#include <gemlet/engine.h>
#include <gemlet/locate.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: ask MODEL QUESTION\n";
    return 2;
  }
  try {
    gemlet::Engine engine(gemlet::locate(argv[1]));
    const gemlet::Chat chat{.messages = {{.role = gemlet::Role::user, .content = argv[2]}}};
    engine.generate({.prompt = chat}, [](const gemlet::Event& event) {
      if (const auto* delta = std::get_if<gemlet::TextDelta>(&event)) std::cout << delta->text << std::flush;
    });
    std::cout << '\n';
  } catch (const gemlet::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
