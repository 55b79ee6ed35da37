//! The download and compile caches, which a run may fill as the script alone would.

use std::env;
use std::path::{Path, PathBuf};

use super::PlaceKind::{CompileCache, DownloadCache};
use super::{Place, PlaceKind};

/// Each names a cache itself. With the words for its tool that the name of a folder may have.
const VARIABLES: [(&str, PlaceKind, &[&str]); 23] = [
    ("HF_HUB_CACHE", DownloadCache, HUGGING_FACE),
    ("HUGGINGFACE_HUB_CACHE", DownloadCache, HUGGING_FACE),
    ("HF_DATASETS_CACHE", DownloadCache, HUGGING_FACE),
    ("HF_MODULES_CACHE", DownloadCache, HUGGING_FACE),
    ("HF_ASSETS_CACHE", DownloadCache, HUGGING_FACE),
    ("HF_XET_CACHE", DownloadCache, HUGGING_FACE),
    ("TRANSFORMERS_CACHE", DownloadCache, HUGGING_FACE),
    ("SENTENCE_TRANSFORMERS_HOME", DownloadCache, HUGGING_FACE),
    ("TIKTOKEN_CACHE_DIR", DownloadCache, &["tiktoken"]),
    ("KAGGLEHUB_CACHE", DownloadCache, &["kagglehub"]),
    ("TORCHINDUCTOR_CACHE_DIR", CompileCache, &["inductor", "torchinductor"]),
    ("TRITON_CACHE_DIR", CompileCache, &["triton"]),
    ("NUMBA_CACHE_DIR", CompileCache, &["numba"]),
    ("JAX_COMPILATION_CACHE_DIR", CompileCache, &["xla"]),
    ("PYTHONPYCACHEPREFIX", CompileCache, &["pyc"]),
    ("TORCH_EXTENSIONS_DIR", CompileCache, &["extensions"]),
    ("PYTORCH_KERNEL_CACHE_PATH", CompileCache, &["kernels"]),
    ("CUDA_CACHE_PATH", CompileCache, &["nv"]),
    ("CUPY_CACHE_DIR", CompileCache, &["cupy"]),
    ("MIOPEN_CUSTOM_CACHE_DIR", CompileCache, &["miopen"]),
    ("MPLCONFIGDIR", CompileCache, &["matplotlib", "mpl", "mplconfig"]),
    ("PIP_CACHE_DIR", CompileCache, &["pip"]),
    ("UV_CACHE_DIR", CompileCache, &["uv"]),
];
const HUGGING_FACE: &[&str] = &["hf", "huggingface", "hub", "xet"];

fn setting(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => std::path::absolute(path).ok(),
    }
}

fn setting_or(variable: &str, default: PathBuf) -> PathBuf {
    setting(variable).unwrap_or(default)
}

pub fn find() -> Vec<Place> {
    let home = env::home_dir().unwrap_or_else(env::temp_dir);
    let cache = setting_or("XDG_CACHE_HOME", home.join(".cache"));
    let downloads = downloads(&home, &cache).into_iter().map(|path| (path, DownloadCache));
    let compiled = compiled(&home, &cache).into_iter().map(|path| (path, CompileCache));
    let named = VARIABLES.into_iter().filter_map(|(variable, kind, tool)| {
        setting(variable).filter(|path| is_named_as_cache(&resolved(path), tool)).map(|path| (path, kind))
    });
    // A cache at one of these or above would leave the user's own files unguarded.
    let precious = [env::current_dir().unwrap_or_default(), home, env::temp_dir()].map(|path| resolved(&path));
    let holds_nothing_precious = |path: &Path| !precious.iter().any(|folder| folder.starts_with(resolved(path)));
    let caches = downloads.chain(compiled).chain(named).filter(|(path, _)| holds_nothing_precious(path));
    caches.map(|(path, kind)| Place { path: path.into(), kind }).collect()
}

/// People point these variables at a scratch disk that holds their checkpoints too, and which may be called `cache`.
fn is_named_as_cache(folder: &Path, tool: &[&str]) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut words = name.split(|letter: char| !letter.is_alphanumeric());
    name != "cache" && words.any(|word| word.ends_with("cache") || tool.contains(&word))
}

/// The variables that are set, and whose folders lie in none of these places.
pub fn guarded_variables(places: &[Place]) -> Vec<String> {
    let is_open = |path: &Path| places.iter().any(|place| resolved(path).starts_with(resolved(place.path.as_ref())));
    let variables = VARIABLES.into_iter().map(|(variable, ..)| variable);
    variables.filter(|variable| setting(variable).is_some_and(|path| !is_open(&path))).map(String::from).collect()
}

/// Under each name by which a file in them may be seen.
pub fn of_compilers() -> Vec<PathBuf> {
    let places = find().into_iter().filter(|place| place.kind == CompileCache);
    places.flat_map(|place| [resolved(place.path.as_ref()), place.path.into()]).collect()
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Only the libraries' own subfolders. Under a home that is no cache, those with an everyday name may be the user's.
fn downloads(home: &Path, cache: &Path) -> Vec<PathBuf> {
    let hugging_face = setting_or("HF_HOME", cache.join("huggingface"));
    let keras = setting_or("KERAS_HOME", home.join(".keras"));
    let torch = setting_or("TORCH_HOME", cache.join("torch"));
    let mut found =
        vec![torch.join("hub"), hugging_face.join("hub"), hugging_face.join("xet"), cache.join("kagglehub")];
    let everyday: [(&Path, &[&str], &[&str]); 3] = [
        (&hugging_face, HUGGING_FACE, &["datasets", "modules", "assets", "evaluate"]),
        (&keras, &["keras"], &["datasets"]),
        (cache, &[], &["clip", "whisper"]),
    ];
    for (parent, _, names) in
        everyday.into_iter().filter(|(parent, tool, _)| is_named_as_cache(&resolved(parent), tool))
    {
        found.extend(names.iter().map(|name| parent.join(name)));
    }
    found
}

fn compiled(home: &Path, cache: &Path) -> Vec<PathBuf> {
    let mut found = vec![
        // Precompiled headers go here whatever TORCHINDUCTOR_CACHE_DIR says.
        env::temp_dir().join(format!("torchinductor_{}", user_name())),
        setting_or("TRITON_HOME", home.into()).join(".triton"),
        home.join(".nv/ComputeCache"),
        home.join(".cupy/kernel_cache"),
        // MIOpen keeps what it has tuned here.
        home.join(".config/miopen"),
    ];
    found.extend(
        ["torch_extensions", "torch/kernels", "miopen", "matplotlib", "pip", "uv"].map(|name| cache.join(name)),
    );
    found
}

/// As Python's `getpass.getuser` finds it.
fn user_name() -> String {
    let named = ["LOGNAME", "USER", "LNAME", "USERNAME"].into_iter().find_map(|variable| env::var(variable).ok());
    named.or_else(|| whoami::username().ok()).unwrap_or_default()
}
