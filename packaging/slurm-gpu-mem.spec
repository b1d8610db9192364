# docs/packages.md says how to build this, and which variables choose the Slurm.
Name: slurm-gpu-mem
Version: 0.1.0
Source0: %{name}-%{version}.tar.gz

# The header needs Slurm's version and package before the source is unpacked, so the Makefile is asked in a copy.
%if %{undefined slurm}
%global slurm %(copy=$(mktemp -d) && tar -C $copy --strip-components=1 --exclude=vendor -xf %{SOURCE0} 2>/dev/null && make -s --no-print-directory -C $copy slurm-for-rpm; rm -rf $copy)
%endif
%global slurm_version %(set -- %{slurm}; echo $1)
%global slurm_package %(set -- %{slurm}; echo $2)
%if "%{slurm_version}" != ""
%global for_slurm .slurm%{slurm_version}
%endif

Release: 2%{?for_slurm}%{?dist}
Summary: Slurm plugins that let jobs share a GPU by memory
# The others are those of the crates that are linked in; debian/copyright has each.
License: GPL-2.0-or-later AND MIT AND ISC

BuildRequires: cargo >= 1.100
BuildRequires: clang-devel
BuildRequires: gcc
BuildRequires: make
BuildRequires: pam
BuildRequires: (slurm-devel or slurm-devel-ohpc)
%if "%{slurm_package}" != ""
Requires: %{slurm_package} = %{slurm_version}
%endif

# Nothing links against a plugin.
%global __provides_exclude_from .*
# Cargo's release build has no debug information, and does its own link-time optimization.
%global debug_package %{nil}
%global _build_id_links none
%global _lto_cflags %{nil}
%global output build/rpm
%global settings PREFIX=/usr BUILD_ROOT=%{output}

%description
A job that asks for --gres=gpu_mem:8G gets 8 GiB on one card, beside other
jobs, and is held to it. Install this on the controller, the nodes and the
login hosts. Each build serves one exact version of Slurm.

%prep
%setup -q

%build
if [ -z "%{slurm_version}" ]; then
    echo "Slurm's headers are missing: install slurm-devel, or set SLURM_PREFIX." >&2
    exit 1
fi
# Cargo knows what other flags have made stale, and make does not.
rm -rf %{output}
make %{settings}

%install
make %{settings} install-for-package DESTDIR=%{buildroot}
mv %{buildroot}%{_datadir}/zsh/vendor-completions %{buildroot}%{_datadir}/zsh/site-functions
gzip -9n %{buildroot}%{_mandir}/man1/*
# rpm finds the needs only of a library that is executable.
find %{buildroot} -type f \( -name '*.so' -o -path '*/bin/sgpumem' \) -exec chmod 755 {} + -exec strip {} +
{
    find %{buildroot} -mindepth 1 -type d -printf '/%%P\n' | sed -n '\|/slurm-gpu-mem|s/^/%%dir /p'
    find %{buildroot} ! -type d -printf '/%%P\n' | grep -vxFf %{output}/conffiles
    sed 's/^/%%config(noreplace) /' %{output}/conffiles
} >%{output}/files

%post -f %{output}/after-install

%preun -f %{output}/before-removal

%postun -f %{output}/after-removal

%files -f %{output}/files
%license LICENSE debian/copyright

%changelog
* Mon Jan 04 2027 The slurm-gpu-mem project <packages@slurm-gpu-mem.invalid> - 0.1.0-2
- Build from a source package.
