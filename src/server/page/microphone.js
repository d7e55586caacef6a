// Records the microphone as WAV, which the server reads by itself. A browser's own formats would need ffmpeg there.

const RATE = 16000; // What the model hears.
const MAX_MINUTES = 10;

// 16-bit mono PCM.
function wavOf(samples) {
  const size = 2 * samples.length;
  const u32 = (...values) => new Uint32Array(values);
  const format = [u32(16), new Uint16Array([1, 1]), u32(RATE, 2 * RATE), new Uint16Array([2, 16])];
  const data = Int16Array.from(samples, (sample) => 32767 * Math.max(-1, Math.min(1, sample)));
  return new File(["RIFF", u32(36 + size), "WAVEfmt ", ...format, "data", u32(size), data], "recording.wav", { type: "audio/wav" });
}

async function monoSamples(recorded) {
  const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await recorded.arrayBuffer()).catch(() => {
    throw new Error("The recording was too short to hold any sound.");
  });
  const [first, last] = [sound.getChannelData(0), sound.getChannelData(sound.numberOfChannels - 1)];
  return first.map((sample, index) => (sample + last[index]) / 2);
}

// Records until the signal aborts, or for MAX_MINUTES, and returns the file. `onTime` is told the seconds so far.
export async function record(signal, onTime) {
  if (!navigator.mediaDevices) throw new Error("A browser gives the microphone only to a page from localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message}`);
  });
  let clock;
  try {
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    const start = performance.now();
    recorder.start();
    signal.onabort = () => recorder.stop();
    clock = setInterval(() => {
      const seconds = Math.floor((performance.now() - start) / 1000);
      if (signal.aborted || seconds >= 60 * MAX_MINUTES) recorder.stop();
      else onTime(seconds);
    }, 100);
    return wavOf(await monoSamples(await recorded));
  } finally {
    clearInterval(clock);
    for (const track of stream.getTracks()) track.stop();
  }
}
